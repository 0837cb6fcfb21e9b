//! The two webhook configurations. They fail closed, so they match as little as they can.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, ServiceReference,
    ValidatingWebhook, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use stackgate_model::api::{GROUP, VERSION};
use stackgate_webhook::review::DEFAULT_TIMEOUT;
use stackgate_webhook::routes::Webhook;

use super::workload::SERVICE_PORT;
use super::{Args, Stream, Tls, cert_manager, metadata, strings};
use crate::install::NAME;

const MUTATED: &[&str] = &["components", "stacks", "templates"];
/// These kinds get no metadata from the mutating webhook. It sees their updates only so that it can refuse a schema
/// violation before the API server answers 422.
const MUTATED_ON_UPDATE: &[&str] = &["configdigests", "versionsets", "workloadmonitors"];
const VALIDATED: &[&str] =
    &["components", "components/scale", "configdigests", "stacks", "templates", "versionsets", "workloadmonitors"];

/// The controller creates these kinds, and must be able to while no webhook answers, so only updates are validated.
const VALIDATED_ON_UPDATE: &[&str] = &["templaterevisions", "versionsetrevisions"];

/// The match condition that skips updates which leave `spec` alone. So labels, annotations and finalizers can be
/// changed while Stackgate is down.
const SPEC_CHANGES: &str = "request.operation == 'CREATE' || \
    (has(object.spec) ? !has(oldObject.spec) || object.spec != oldObject.spec : has(oldObject.spec))";

pub fn add(stream: &mut Stream, args: &Args) -> Result<()> {
    let mut metadata = metadata(NAME, None);
    metadata.annotations = (args.tls == Tls::CertManager).then(|| cert_manager::injection(args));
    let mut validating = webhook(args, Webhook::Validate, VALIDATED);
    validating.rules.get_or_insert_default().push(rule(&["UPDATE"], VALIDATED_ON_UPDATE));
    let common = webhook(args, Webhook::Mutate, MUTATED);
    let mutating = MutatingWebhook {
        name: common.name,
        admission_review_versions: common.admission_review_versions,
        client_config: common.client_config,
        rules: Some(vec![rule(&["CREATE", "UPDATE"], MUTATED), rule(&["UPDATE"], MUTATED_ON_UPDATE)]),
        match_conditions: common.match_conditions,
        failure_policy: common.failure_policy,
        side_effects: common.side_effects,
        timeout_seconds: common.timeout_seconds,
        // Another webhook may change the `spec` that our labels describe.
        reinvocation_policy: Some("IfNeeded".into()),
        ..MutatingWebhook::default()
    };
    stream.add(&MutatingWebhookConfiguration { metadata: metadata.clone(), webhooks: Some(vec![mutating]) })?;
    stream.add(&ValidatingWebhookConfiguration { metadata, webhooks: Some(vec![validating]) })
}

fn webhook(args: &Args, webhook: Webhook, resources: &[&str]) -> ValidatingWebhook {
    let service = ServiceReference {
        name: NAME.into(),
        namespace: args.namespace.clone(),
        path: Some(webhook.path()),
        port: Some(SERVICE_PORT),
    };
    ValidatingWebhook {
        name: format!("{}.{GROUP}", webhook.as_str()),
        admission_review_versions: strings(&["v1"]),
        // `caBundle` is left out, so that applying the manifests again keeps the one that is in place.
        client_config: WebhookClientConfig {
            url: args.url.as_ref().map(|url| url.join(&webhook.path())),
            service: args.url.is_none().then_some(service),
            ca_bundle: None,
        },
        rules: Some(vec![rule(&["CREATE", "UPDATE"], resources)]),
        match_conditions: Some(vec![MatchCondition { name: "spec-changes".into(), expression: SPEC_CHANGES.into() }]),
        failure_policy: Some("Fail".into()),
        side_effects: "None".into(),
        timeout_seconds: DEFAULT_TIMEOUT.as_secs().try_into().ok(),
        ..ValidatingWebhook::default()
    }
}

fn rule(operations: &[&str], resources: &[&str]) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(strings(&[GROUP])),
        api_versions: Some(strings(&[VERSION])),
        operations: Some(strings(operations)),
        resources: Some(strings(resources)),
        // The list is atomic, so a default left to the API server would differ at every apply.
        scope: Some("*".into()),
    }
}
