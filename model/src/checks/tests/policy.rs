//! Tests of which object a finding is reported for, and whether it refuses.

use super::run;

const MEMORY: &str = "template: {variables: {memory: {type: quantity, default: 1Gi}}}, \
    container: {resources: {limits: {memory: '{{ .Variables.memory }}'}}}";
const CPU: &str = "template: {variables: {cpu: {type: quantity, default: 1}}}, component: {variables: {cpu: 500}}, \
    container: {resources: {requests: {cpu: '{{ .Variables.cpu }}'}}}";
const STRICT: &str = "cluster: [{kind: Namespace, metadata: {name: shop, labels: {stackgate.dev/admission: strict}}}]";

fn verdict(parts: &[&str]) -> &'static str {
    let said = run(&format!("{{{}}}", parts.join(", "))).component;
    match (said.refuses(), said.is_empty()) {
        (true, _) => "refused",
        (_, true) => "silent",
        _ => "warned",
    }
}

#[test]
fn annotations_and_the_namespace_decide_what_a_finding_does() {
    let tiny = "component: {variables: {memory: 512}}";
    let warn = "annotations: {stackgate.dev/admission: warn}";
    let allow = "annotations: {stackgate.dev/allow: 'memory-limit, unit'}";
    let table: [(&[&str], &str); 12] = [
        (&[MEMORY, tiny], "refused"),
        (&[MEMORY, tiny, allow], "refused"),
        (&[MEMORY, tiny, warn], "warned"),
        (&[MEMORY, tiny, "before: {variables: {memory: 512}, replicas: 2}"], "warned"),
        (&[MEMORY, tiny, "before: {}"], "refused"),
        (&[CPU], "warned"),
        (&[CPU, allow], "silent"),
        (&[CPU, STRICT], "refused"),
        (&[CPU, STRICT, allow], "refused"),
        (&[CPU, STRICT, "templateAnnotations: {stackgate.dev/allow: unit}"], "silent"),
        (&[CPU, STRICT, warn], "warned"),
        (&["pod: {serviceAccountName: later}", STRICT], "warned"),
    ];
    for (parts, expected) in table {
        assert_eq!(verdict(parts), expected, "{parts:?}");
    }
}

#[test]
fn a_fault_is_reported_to_whoever_can_mend_it() {
    let given = run(&format!("{{{MEMORY}, component: {{variables: {{memory: 512}}}}}}"));
    assert!(given.template.is_empty(), "{given}");
    let manual = include_str!("../../../../docs/checks.md").replace('\n', " ");
    assert!(manual.contains(&format!("is invalid: {} ```", given.component)), "{given}");

    let table = [
        (
            "template: {keys: [{name: a, env: KEY}]}, container: {env: [{name: A, value: $(B)}, {name: B, value: b}]}",
            "spec.runtime.pod.containers[0].env[0].value",
        ),
        (
            "template: {hooks: [{name: a, when: AfterRollout, container: {command: [a, '&&', b]}}]}",
            "spec.hooks[0].container.command[1]",
        ),
        (
            "runtime: {targetPort: 3000}, container: {readinessProbe: {tcpSocket: {port: '{{ .Port }}'}}}",
            "spec.runtime.pod.containers[0].readinessProbe.tcpSocket.port",
        ),
        ("container: {args: ['--log-level debug']}", "spec.runtime.pod.containers[0].args[0]"),
        ("template: {config: {mountPath: /etc}}", "spec.config"),
    ];
    for (case, path) in table {
        let said = run(&format!("{{{case}}}"));
        assert!(
            said.template.to_string().starts_with(&format!("{path}: ")) && said.component.is_empty(),
            "{case}\n{said}"
        );
    }
}

#[test]
fn a_gpu_without_a_limit_is_not_blamed_on_the_memory() {
    let said = run(&format!("{{{}}}", MEMORY.replace("{limits:", "{requests: {nvidia.com/gpu: 1}, limits:")));
    assert!(
        said.template.refuses() && said.component.to_string().starts_with("spec.template: nvidia.com/gpu"),
        "{said}"
    );
}
