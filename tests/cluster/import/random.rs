//! Seeded random workloads, whose texts are those that YAML, templates and Kubernetes each read in their own way.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Imported, assert_same_pods_and_services};
use crate::shared;

const TEXTS: [&str; 26] = [
    "plain",
    "yes",
    "on",
    "n",
    "~",
    "null",
    "0755",
    "1e3",
    "1.10",
    "12:30",
    "0x1F",
    "2001-01-01",
    " padded ",
    "a: b # c",
    "{{ .Name }}",
    "{{{",
    "}} {{- end }}",
    "{\"a\": [1]}",
    "$(A)",
    "$$(A)",
    "5$",
    "one\n  two\n\n",
    "\tindented\n",
    "line \r\nend",
    "grüezi \u{2028}🙂",
    "=",
];

/// The workloads of a family make mostly the same choices, so that they can share a Template.
struct Dice {
    family: Rng,
    own: Rng,
}

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        let usual = self.family.usize(..choices.len());
        let index = if self.own.u8(..14) == 0 { self.own.usize(..choices.len()) } else { usual };
        choices[index].clone()
    }

    fn maybe(&mut self, value: Value) -> Value {
        self.pick(&[value, Value::Null])
    }

    fn container(&mut self, name: &str, port: u16) -> Value {
        let env = json!([{"name": "A", "value": self.pick(&TEXTS)}, {"name": self.pick(&["B", "C"]), "value": self.pick(&TEXTS)}]);
        let args = json!([self.pick(&TEXTS), format!("--port={port}")]);
        let probe = self.pick(&[
            json!({"httpGet": {"path": "/healthz", "port": port}}),
            json!({"tcpSocket": {"port": port}, "periodSeconds": 3}),
            json!({"exec": {"command": ["check", "$$", "{{"]}}),
        ]);
        let resources = json!({"requests": {"cpu": self.pick(&[json!(1), json!(0.5), json!("20m")]), "memory": "1Gi"}});
        let digest = format!("app:1@sha256:{}", "ab".repeat(32));
        let security = json!({"runAsUser": self.pick(&[1, 1000]), "privileged": self.pick(&[true, false])});
        json!({
            "name": name,
            "image": self.pick(&["app:1.10", "app:2", "other:2", "host:5000/app", "app:latest", &digest]),
            "env": self.maybe(env),
            "args": self.maybe(args),
            "readinessProbe": self.maybe(probe),
            "resources": self.maybe(resources),
            "ports": [{"containerPort": port}],
            "securityContext": self.maybe(security),
        })
    }

    /// A workload, and mostly a Service for it.
    fn application(&mut self, name: &str) -> Vec<Value> {
        let port = self.own.u16(8000..8004);
        let sidecar = self.container("sidecar", 9000);
        let mut containers = vec![self.container("main", port), self.maybe(sidecar)];
        containers.retain(Value::is_object);
        let labels = json!({"app": name, "tier": self.pick(&["a", "1", "true"])});
        let pod = json!({
            "containers": containers,
            "nodeSelector": self.maybe(json!({"disk": "ssd"})),
            "terminationGracePeriodSeconds": self.pick(&[None, Some(0), Some(60)]),
            "volumes": self.maybe(json!([{"name": "keys", "secret": {"secretName": format!("{name}-keys")}}])),
        });
        let annotations = json!({"prometheus.io/path": self.pick(&TEXTS)});
        let mut template = json!({"metadata": {"labels": labels, "annotations": self.maybe(annotations)}, "spec": pod});
        let kind = self.pick(&["Deployment", "Deployment", "StatefulSet", "DaemonSet", "CronJob"]);
        let metadata = json!({"name": name});
        if kind == "CronJob" {
            template["spec"]["restartPolicy"] = "Never".into();
            let spec = json!({"schedule": self.pick(&["@daily", "*/5 * * * *"]), "jobTemplate": {"spec": {"template": template}}});
            return vec![json!({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec})];
        }
        let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        if kind == "StatefulSet" {
            spec["serviceName"] = name.into();
        }
        let ports = json!([{"port": self.pick(&[80, port]), "targetPort": port, "protocol": self.pick(&["TCP", "TCP", "UDP"])}]);
        let service = json!({"selector": {"app": name}, "ports": ports, "clusterIP": self.pick(&["", "", "None"])});
        vec![
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
        ]
    }
}

#[test]
fn random_workloads_render_as_they_were_and_no_security_setting_is_a_variable() {
    let ns = shared().namespace("random");
    let first_seed = std::env::var("STACKGATE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first_seed..first_seed + 2 {
        println!("seed {seed}");
        let mut items = Vec::new();
        for number in 0..40 {
            let mut dice =
                Dice { family: Rng::with_seed(seed * 100 + number % 8), own: Rng::with_seed(!seed - 1000 * number) };
            items.extend(dice.application(&format!("app-{number}")));
        }
        let input = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let imported = Imported::of(&input, &[]);
        assert_same_pods_and_services(&ns, &input, &imported, &[]);
        assert_eq!(imported.all("Component").len(), 40);
        assert!(imported.all("Template").len() < 40, "no Template is shared:\n{}", imported.yaml);
        for template in imported.all("Template") {
            for container in template["spec"]["runtime"]["pod"]["containers"].as_array().unwrap() {
                assert!(!container["securityContext"].to_string().contains("{{"), "{template}");
            }
        }
    }
}
