//! The objects and keys that a pod refers to. Any of them may still be applied, so none is a refusal.

use k8s_openapi::api::core::v1::KeyToPath;

use super::{
    ClusterKind, Code, Planned,
    finding::{Findings, Place},
    namespace::{Found, Namespace},
    pod::{Pod, items},
};
use crate::{
    Path,
    wording::{quoted, suggest},
};

const PODS_WAIT: &str = "the pods wait for it";
/// The objects that Kubernetes creates by itself.
const BUILT_IN: [(ClusterKind, &str); 4] = [
    (ClusterKind::ConfigMap, "kube-root-ca.crt"),
    (ClusterKind::ServiceAccount, "default"),
    (ClusterKind::PriorityClass, "system-cluster-critical"),
    (ClusterKind::PriorityClass, "system-node-critical"),
];

/// A use of a ConfigMap or Secret.
struct Reference<'a> {
    at: Path,
    kind: ClusterKind,
    name: &'a str,
    keys: Vec<&'a str>,
    is_optional: bool,
    /// Whether its key becomes a variable.
    is_variable: bool,
}

pub(super) fn check(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    // This driver makes Secrets when a pod mounts its volume.
    let syncs_secrets = pod
        .volumes()
        .any(|(_, volume)| volume.csi.as_ref().is_some_and(|csi| csi.driver.starts_with("secrets-store.")));
    for reference in references(pod) {
        let Reference { at, kind, name, .. } = &reference;
        let is_excused = BUILT_IN.contains(&(*kind, name)) || (syncs_secrets && *kind == ClusterKind::Secret);
        if reference.is_optional || is_excused {
            continue;
        }
        if !reference.keys.is_empty() {
            check_entries(&at.into(), &reference, &namespace.get(*kind, name), findings);
        }
        if namespace.lacks(*kind, name) {
            let code = if *kind == ClusterKind::Secret { Code::SecretMissing } else { Code::ConfigMapMissing };
            findings.add(code, at, missing(namespace, *kind, name, PODS_WAIT));
        }
    }

    let spec = pod.spec;
    let mut named = vec![
        (
            Path::new("serviceAccountName"),
            ClusterKind::ServiceAccount,
            Code::ServiceAccountMissing,
            spec.service_account_name.as_ref().or(spec.service_account.as_ref()),
        ),
        (
            Path::new("priorityClassName"),
            ClusterKind::PriorityClass,
            Code::ClassMissing,
            spec.priority_class_name.as_ref(),
        ),
        (
            Path::new("runtimeClassName"),
            ClusterKind::RuntimeClass,
            Code::ClassMissing,
            spec.runtime_class_name.as_ref(),
        ),
    ];
    for (at, volume) in pod.volumes() {
        if let Some(claim) = &volume.persistent_volume_claim {
            named.push((
                at.field("persistentVolumeClaim"),
                ClusterKind::PersistentVolumeClaim,
                Code::ClaimMissing,
                Some(&claim.claim_name),
            ));
        }
        let claim = volume.ephemeral.as_ref().and_then(|ephemeral| ephemeral.volume_claim_template.as_ref());
        if let Some(claim) = claim {
            named.push((
                at.field("ephemeral"),
                ClusterKind::StorageClass,
                Code::ClassMissing,
                claim.spec.storage_class_name.as_ref(),
            ));
        }
    }
    for (at, kind, code, name) in named {
        if let Some(name) = name
            && !BUILT_IN.contains(&(kind, name))
            && namespace.lacks(kind, name)
        {
            findings.add(code, at, missing(namespace, kind, name, PODS_WAIT));
        }
    }
}

/// The message for an object that does not exist. It says nothing of other namespaces' objects.
pub(super) fn missing(namespace: &Namespace<'_>, kind: ClusterKind, name: &str, consequence: &str) -> String {
    let fix = match namespace.nearest(kind, name) {
        Some(likely) if kind != ClusterKind::Secret => format!("did you mean {likely:?}?"),
        _ if kind.is_namespaced() => format!("create it in namespace {:?}, or correct the name", namespace.name()),
        _ => "create it, or correct the name".to_owned(),
    };
    format!("{} {name:?} does not exist yet, and {consequence}; {fix}", kind.name())
}

fn check_entries(at: &Place, reference: &Reference<'_>, found: &Found, findings: &mut Findings) {
    let Some(data) = found.data() else { return };
    let object = format!("{} {:?}", reference.kind.name(), reference.name);
    for key in &reference.keys {
        if !data.keys.contains(*key) {
            let fix = suggest(key, data.keys.iter().map(String::as_str));
            findings.add(
                Code::KeyMissing,
                at.clone(),
                format!("{object} has no key {}, and {PODS_WAIT}; {fix}", quoted(key)),
            );
        } else if reference.is_variable && data.with_line_break.contains(*key) {
            let message = format!(
                "the key {key:?} of {object} ends in a line break, which the variable gets too; write it with `echo -n`"
            );
            findings.add(Code::SecretLineBreak, at.clone(), message);
        }
    }
}

/// Checks the Secrets that a Component brings in place of generated keys.
pub(super) fn check_keys(planned: Planned<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let declared = planned.resolved.template.iter().flat_map(|compiled| &compiled.template.spec.keys);
    for key in declared {
        let Some(choice) = planned.resolved.component.spec.keys.get(&key.name) else { continue };
        let secret = &choice.secret_ref;
        let at = Path::new("spec.keys").field(&key.name).field("secretRef");
        let found = namespace.get(ClusterKind::Secret, &secret.name);
        // Files that hold no Secret at all still get this warning, as they do for a Template that they lack.
        if namespace.is_nowhere(ClusterKind::Secret, &secret.name) {
            let mut message = missing(namespace, ClusterKind::Secret, &secret.name, PODS_WAIT);
            if planned.plan.record.retained {
                message += ". Make it yourself: a key that another Component generates may go before this data";
            }
            findings.add(Code::SecretMissing, Place::component(&at), message);
        }
        let reference = Reference {
            at: at.field("key"),
            kind: ClusterKind::Secret,
            name: &secret.name,
            keys: vec![secret.key.as_deref().unwrap_or(key.entry())],
            is_optional: false,
            is_variable: key.env.is_some(),
        };
        check_entries(&Place::component(&reference.at), &reference, &found, findings);
    }
}

fn references<'a>(pod: &Pod<'a>) -> Vec<Reference<'a>> {
    use ClusterKind::{ConfigMap, Secret};
    let mut all = Vec::new();
    let mut add = |at: Path, kind, name: &'a String, keys: Vec<&'a str>, optional: Option<bool>| {
        let is_variable = !at.starts_with(&Path::new("volumes"));
        all.push(Reference { at, kind, name, keys, is_optional: optional == Some(true), is_variable });
    };
    for (at, container) in pod.containers() {
        for (at, variable) in items(&at, "env", container.env.as_ref()) {
            let Some(from) = &variable.value_from else { continue };
            let at = at.field("valueFrom");
            if let Some(map) = &from.config_map_key_ref {
                add(at.field("configMapKeyRef"), ConfigMap, &map.name, vec![&map.key], map.optional);
            }
            if let Some(secret) = &from.secret_key_ref {
                add(at.field("secretKeyRef"), Secret, &secret.name, vec![&secret.key], secret.optional);
            }
        }
        for (at, from) in items(&at, "envFrom", container.env_from.as_ref()) {
            if let Some(map) = &from.config_map_ref {
                add(at.field("configMapRef"), ConfigMap, &map.name, Vec::new(), map.optional);
            }
            if let Some(secret) = &from.secret_ref {
                add(at.field("secretRef"), Secret, &secret.name, Vec::new(), secret.optional);
            }
        }
    }
    let keys = |items: &'a Option<Vec<KeyToPath>>| items.iter().flatten().map(|item| item.key.as_str()).collect();
    for (at, volume) in pod.volumes() {
        if let Some(map) = &volume.config_map {
            add(at.field("configMap"), ConfigMap, &map.name, keys(&map.items), map.optional);
        }
        if let Some(secret) = &volume.secret
            && let Some(name) = &secret.secret_name
        {
            add(at.field("secret"), Secret, name, keys(&secret.items), secret.optional);
        }
        let sources = volume.projected.as_ref().and_then(|projected| projected.sources.as_ref());
        for (at, source) in items(&at.field("projected"), "sources", sources) {
            if let Some(map) = &source.config_map {
                add(at.field("configMap"), ConfigMap, &map.name, keys(&map.items), map.optional);
            }
            if let Some(secret) = &source.secret {
                add(at.field("secret"), Secret, &secret.name, keys(&secret.items), secret.optional);
            }
        }
    }
    all
}
