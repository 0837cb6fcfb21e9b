//! What is checked of a pod before the API server sees it.

use std::borrow::Cow;

use k8s_openapi::{
    api::core::v1::{PodSpec, Volume},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{Inputs, blame, scope::Unresolved, service::Ports};
use crate::{
    Cause, Problems,
    template::{pod_checks::faults, pod_template::containers},
    wording::quoted,
};

/// Checks the pod as it was rendered for a Component.
pub(super) fn check_rendered(
    inputs: &Inputs<'_>,
    pod: &PodSpec,
    ports: &Ports,
    unresolved: &Unresolved,
    problems: &mut Problems,
) {
    // A pod that was rendered without some of its inputs may have faults that the real one will not.
    if unresolved.is_empty() {
        let mut pod = Cow::Borrowed(pod);
        if inputs.has_claims_per_pod() {
            let claims =
                inputs.template.storage.iter().map(|claim| Volume { name: claim.name.clone(), ..Volume::default() });
            pod.to_mut().volumes.get_or_insert_default().extend(claims);
        }
        for (at, message) in faults(&pod) {
            problems.push(blame(inputs.resolved, Cause::Invalid, &at, &message));
        }
    }
    // A Service that names a port which no container has would never get an endpoint.
    let container_ports = containers(pod).flat_map(|(_, container)| container.ports.iter().flatten());
    let named: Vec<&String> = container_ports.filter_map(|port| port.name.as_ref()).collect();
    for port in &ports.all {
        if let Some(IntOrString::String(name)) = &port.target_port
            && !named.contains(&name)
        {
            let message = format!(
                "{} targets the port {}, which no container has; name one in `ports`",
                inputs.template_id(),
                quoted(name)
            );
            problems.invalid("spec.template", message);
        }
    }
}
