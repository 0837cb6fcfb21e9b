//! `stackgate check` and `kubectl apply --dry-run=server` give the same verdict, at the same field.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use stackgate_harness::{Cluster, Output, kubernetes_has, unique};
use walkdir::WalkDir;

use crate::{STACKGATE, private, shared};

/// Applied for real, so that the cluster knows what `check` is told. `NAME` becomes a unique name.
const WORLD: &str = r#"apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata: {name: NAME}
spec:
  version: "1"
  variables:
    workers: {type: integer, default: 2, minimum: 1, maximum: 64}
    mode: {default: fast, enum: [fast, safe]}
    tag: {default: a, pattern: "^[a-z0-9.]+$"}
    memory: {type: quantity, default: 1Mi}
  config: {defaults: {log.level: info}, additionalKeys: "^log"}
  keys: [{name: admin}]
  storage: [{name: data, size: 1Gi}]
  runtime: {port: 80, pod: {containers: [{name: web, image: "web:{{ .Version }}"}]}}
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata: {name: NAME-strict}
spec:
  role: Resource
  variables: {owner: {type: string}}
  namespaceSelector: {kubernetes.io/metadata.name: elsewhere}
  runtime: {pod: {containers: [{name: web, image: web}]}}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata: {name: first}
spec: {template: NAME, dependsOn: [second]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: taken-env}
"#;

/// The field that both must name, or [`ADMITTED`].
type Verdict = &'static str;
const ADMITTED: Verdict = "";

struct Bench {
    ns: Cluster,
    name: String,
    world: String,
}

impl Bench {
    fn new() -> Self {
        let (ns, name) = (shared().namespace("agree"), unique("agree"));
        let world = WORLD.replace("NAME", &name);
        ns.accepts(&world);
        Self { world: format!("{world}---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {ns}}}}}\n"), ns, name }
    }

    /// Each case is the fields of an object, in flow style, and its verdict.
    fn agree(&self, kind: &str, cases: impl IntoIterator<Item = (String, Verdict)>) {
        let disagreements: Vec<String> =
            cases.into_iter().filter_map(|(fields, verdict)| self.compare(kind, &fields, verdict).err()).collect();
        assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
    }

    fn compare(&self, kind: &str, fields: &str, verdict: Verdict) -> Result<(), String> {
        let object = format!("# case\n{{apiVersion: stackgate.dev/v1alpha1, kind: {kind}, {fields}}}\n")
            .replace("NAME", &self.name);
        let applied = self.ns.apply(&object, &["--dry-run=server"]);
        let (checked, errors) = check(&self.ns, &format!("{object}---\n{}", self.world));
        let fields: Vec<&str> =
            errors.iter().filter(|error| error["line"] == 2).filter_map(|error| error["field"].as_str()).collect();
        let agreed = if verdict == ADMITTED {
            applied.success() && checked.success()
        } else {
            !applied.success()
                && checked.code == Some(1)
                && fields.contains(&verdict)
                && fields.iter().all(|field| names(&applied.stderr, field))
        };
        if agreed {
            Ok(())
        } else {
            Err(format!("{object}expected {verdict:?}\ncheck: {}\n{applied}", Value::from(errors)))
        }
    }
}

fn check(cluster: &Cluster, yaml: &str) -> (Output, Vec<Value>) {
    let checked = Output::of(cluster.command(STACKGATE).args(["check", "-o=json", "-n", cluster.name(), "-"]), yaml);
    let report: Value = serde_json::from_str(&checked.stdout).unwrap_or_else(|_| panic!("{checked}"));
    let errors = report["problems"].as_array().unwrap().iter().filter(|problem| problem["severity"] == "error");
    (checked, errors.cloned().collect())
}

/// Whether a denial names exactly this field, as validation does or as strict decoding does.
fn names(denial: &str, field: &str) -> bool {
    [format!(" {field}: "), format!("[{field}: "), format!("unknown field \"{field}\"")]
        .iter()
        .any(|form| denial.contains(form))
}

fn specs(name: &str, cases: &[(&str, Verdict)]) -> Vec<(String, Verdict)> {
    cases.iter().map(|(spec, verdict)| (format!("metadata: {{name: {name}}}, spec: {{{spec}}}"), *verdict)).collect()
}

#[test]
fn they_agree_on_components() {
    let null_enum =
        if kubernetes_has(34, "null in a field with an enum") { "serviceType: null" } else { "version: null" };
    let cases = [
        ("variables: {workers: '4'}, config: {log.file: x}", ADMITTED),
        ("replicas: 1.0, version: null, dependsOn: null, config: {log.level: null}", ADMITTED),
        ("variables: {workers: null}", ADMITTED),
        (null_enum, ADMITTED),
        ("dependsOn: [absent]", ADMITTED),
        ("replicsa: 1", "spec.replicsa"),
        ("replicas: '1'", "spec.replicas"),
        ("replicas: 1.5", "spec.replicas"),
        ("replicas: -1", "spec.replicas"),
        ("replicas: 2", "spec.replicas"),
        ("version: 1.10", "spec.version"),
        ("version: 'a b'", "spec.version"),
        ("category: 'a b'", "spec.category"),
        ("serviceType: Nodeport", "spec.serviceType"),
        ("serviceType: NodePort", "spec.serviceType"),
        ("dependsOn: first", "spec.dependsOn"),
        ("dependsOn: [null]", "spec.dependsOn[0]"),
        ("dependsOn: [first]", "spec.dependsOn[0]"),
        ("config: {log.level: yes}", "spec.config.log.level"),
        ("config: {lgo.level: x}", "spec.config.lgo.level"),
        ("config: {log-level: x}", "spec.config.log-level"),
        ("variables: {wrokers: 1, mode: slow}", "spec.variables.wrokers"),
        ("variables: {workers: 65}", "spec.variables.workers"),
        ("variables: {tag: 1.10}", "spec.variables.tag"),
        ("variables: {tag: A}", "spec.variables.tag"),
        ("variables: {memory: 2Gx}", "spec.variables.memory"),
        ("storage: {data: {size: big}}", "spec.storage.data.size"),
        ("storage: {dtaa: {size: 1Gi}}", "spec.storage.dtaa"),
        ("storage: {data: {class: a}}", "spec.storage.data.class"),
        ("keys: {admin: {}}", "spec.keys.admin.secretRef"),
        ("keys: {root: {secretRef: {name: a}}}", "spec.keys.root"),
        ("ingress: {path: /}", "spec.ingress.host"),
        ("ingress: {host: a.example}", "spec.ingress"),
    ];
    let own =
        cases.map(|(spec, verdict)| (format!("metadata: {{name: second}}, spec: {{template: NAME, {spec}}}"), verdict));
    let others = [
        ("template: NAME-absent", ADMITTED),
        ("", "spec.template"),
        ("template: NAME-strict", "spec.variables.owner"),
        ("template: NAME-strict, variables: {owner: me}", "spec.template"),
    ];
    Bench::new().agree("Component", own.into_iter().chain(specs("second", &others)));
}

#[test]
fn they_agree_on_metadata_and_status() {
    let cases = [
        ("{name: a, annotations: {Example.com/A: b}, creationTimestamp: null, generation: 7}", ADMITTED),
        ("{name: a}, status: {replicas: many}", ADMITTED),
        ("{name: a, labels: null, finalizers: [example.com/a]}", ADMITTED),
        ("{name: Web}", "metadata.name"),
        ("{name: 1web}", "metadata.name"),
        ("{name: a.b}", "metadata.name"),
        ("{name: taken}", "metadata.name"),
        ("{name: a, lables: {}}", "metadata.lables"),
        ("{name: a, labels: {a: 'b c'}}", "metadata.labels"),
        ("{name: a, annotations: {'a b': c}}", "metadata.annotations"),
        ("{name: a, finalizers: ['a b']}", "metadata.finalizers"),
        ("{name: a}, status: {colour: red}", "status.colour"),
        ("{name: a}, sepc: {}", "sepc"),
    ];
    let cases = cases.map(|(metadata, verdict)| (format!("spec: {{template: NAME}}, metadata: {metadata}"), verdict));
    Bench::new().agree("Component", cases);
}

#[test]
fn they_agree_on_templates() {
    let cases = [
        ("variables: {a: {type: array, items: string, default: []}}", ADMITTED),
        ("role: resource", "spec.role"),
        ("variables: {a: {type: int}}", "spec.variables.a.type"),
        ("variables: {a: {required: true}}", "spec.variables.a.required"),
        ("variables: {a: {type: integer, default: 0, minimum: 1}}", "spec.variables.a.default"),
        ("variables: {a: {pattern: '('}}", "spec.variables.a.pattern"),
        ("config: {defaults: {a: '{{ nope }}'}}", "spec.config.defaults.a"),
        ("config: {defaults: {a: '{{ if .Stack.Dev }}{{ .Variables.b }}{{ end }}'}}", "spec.config.defaults.a"),
        ("config: {defaults: {a: '{{ .Name'}}", "spec.config.defaults.a"),
        ("keys: [{key: a}]", "spec.keys[0].name"),
        ("keys: [{name: tls}]", "spec.keys[0].name"),
        ("storage: [{name: a, size: 1Gi, hostPath: true, retain: no}]", "spec.storage[0].retain"),
        ("storage: [{name: a, accessModes: [RWO]}]", "spec.storage[0].accessModes[0]"),
        (
            "namespaceSelector: {matchExpressions: [{key: a, operator: In}]}",
            "spec.namespaceSelector.matchExpressions[0].values",
        ),
    ];
    let runtime = "runtime: {pod: {containers: [{name: a, image: a}]}}";
    let own =
        cases.map(|(spec, verdict)| (format!("metadata: {{name: NAME-new}}, spec: {{{runtime}, {spec}}}"), verdict));
    let runtimes = [
        ("release: {chart: a}", ADMITTED),
        ("runtime: {port: 80}", "spec.runtime.pod"),
        (
            "runtime: {pod: {containers: [{name: a, image: a, imagePullPolciy: Never}]}}",
            "spec.runtime.pod.containers[0].imagePullPolciy",
        ),
        ("runtime: {port: [80], pod: {containers: [{name: a, image: a}]}}", "spec.runtime.port"),
        (
            "runtime: {disruptionBudget: {minAvailable: true}, pod: {containers: [{name: a, image: a}]}}",
            "spec.runtime.disruptionBudget.minAvailable",
        ),
    ];
    Bench::new().agree("Template", own.into_iter().chain(specs("NAME-new", &runtimes)));
}

#[test]
fn they_agree_on_the_other_kinds() {
    let bench = Bench::new();
    let stacks = [
        ("debug: yes, versionsFrom: absent", ADMITTED),
        ("debug: 'yes'", "spec.debug"),
        ("deletionPolicy: Orphan", "spec.deletionPolicy"),
        ("namespaceLabels: {a: 'b c'}", "spec.namespaceLabels.a"),
    ];
    bench.agree("Stack", specs("NAME", &stacks));
    bench.agree("Stack", [("metadata: {name: NAME, namespace: ignored}".to_owned(), ADMITTED)]);
    for reserved in ["default", "kube-a", "stackgate-system", "a.b"] {
        bench.agree("Stack", specs(reserved, &[("", "metadata.name")]));
    }
    let versions = [
        ("templates: {a: '1'}", ADMITTED),
        ("templates: {a: 1}", "spec.templates.a"),
        ("components: {a: ''}", "spec.components.a"),
    ];
    bench.agree("VersionSet", specs("NAME", &versions));
    let monitors = [
        ("selector: {a: b}", ADMITTED),
        ("selector: {}", "spec.selector"),
        ("selector: {a: b}, minReplicas: -1", "spec.minReplicas"),
    ];
    bench.agree("WorkloadMonitor", specs("a", &monitors));
    let digests = [
        ("sources: [{kind: Secret, namespace: a, name: a}], targets: [{name: a}]", ADMITTED),
        ("sources: [{kind: Pod, namespace: a, name: a}], targets: [{name: a}]", "spec.sources[0].kind"),
        ("sources: [{kind: Secret, namespace: a, name: a}]", "spec.targets"),
        ("sources: [{kind: Secret, namespace: a, name: a}], targets: [{}]", "spec.targets[0]"),
        ("sources: [{kind: Secret, namespace: a, name: a}], targets: [{name: a}], debounce: soon", "spec.debounce"),
    ];
    bench.agree("ConfigDigest", specs("NAME", &digests));
}

fn manifests(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return path
            .extension()
            .filter(|extension| *extension == "yaml")
            .map(|_| path.to_owned())
            .into_iter()
            .collect();
    };
    entries.flat_map(|entry| manifests(&entry.unwrap().path())).collect()
}

#[test]
fn both_admit_every_example() {
    let cluster = private();
    let examples = manifests(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"));
    let mut compared = 0;
    for example in &examples {
        let text = fs::read_to_string(example).unwrap();
        let documents = |lines: &[&str]| {
            let wanted = text.split("\n---\n").filter(|document| document.lines().any(|line| lines.contains(&line)));
            wanted.collect::<Vec<_>>().join("\n---\n")
        };
        let (ours, templates) =
            (documents(&["apiVersion: stackgate.dev/v1alpha1"]), documents(&["kind: Template", "kind: VersionSet"]));
        if ours.is_empty() {
            continue;
        }
        let (checked, errors) = check(&cluster, &text);
        assert!(checked.success(), "{}: {errors:#?}", example.display());
        // A dry run stores nothing, so what the Components need has to be there already.
        for namespace in ours.split("namespace: ").skip(1).filter_map(|rest| rest.split([',', '}', '\n', ' ']).next()) {
            drop(cluster.try_create(
                &serde_json::json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            ));
        }
        if !templates.is_empty() {
            cluster.accepts(&templates);
        }
        cluster.apply(&ours, &["--dry-run=server"]).succeeded();
        compared += 1;
    }
    assert!(compared > 0, "no example holds an object of ours: {examples:?}");
}

/// The tests' other refusals are compared with `check` by `rejects`. This keeps the exceptions to that in plain view.
#[test]
fn the_manual_counts_every_refusal_that_check_is_not_held_to() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster");
    let mut sources = String::new();
    for entry in WalkDir::new(folder) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with(file!()) {
            sources += &fs::read_to_string(path).unwrap();
        }
    }
    let manual = include_str!("../../docs/testing.md");
    for call in ["ClusterOnly::Impact", "ClusterOnly::LiveObject", "ClusterOnly::Rights", ".denied("] {
        let row = format!("| `{call}` | {} |", sources.matches(call).count());
        assert!(manual.contains(&row), "docs/testing.md should have a row that begins {row}");
    }
}
