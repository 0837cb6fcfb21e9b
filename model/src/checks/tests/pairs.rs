//! Further mistakes, each beside a nearly identical pod that is correct. `«bad¦good»` marks where the two differ.

use super::{compare, run};

fn side(case: &str, index: usize) -> String {
    let mut parts = case.split('«');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (both, rest) = part.split_once('»').unwrap();
        text += both.split('¦').nth(index).unwrap();
        text += rest;
    }
    format!("{{{text}}}")
}

#[track_caller]
fn assert_pairs(code: &str, cases: &[&str]) {
    let faults: Vec<String> = cases.iter().filter_map(|case| compare(code, &side(case, 0), &side(case, 1))).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn the_api_servers_rules() {
    assert_pairs(
        "invalid-field",
        &[
            "container: {readinessProbe: {«exec: {command: [a]}, ¦»tcpSocket: {port: '{{ .Port }}'}}}",
            "container: {livenessProbe: {tcpSocket: {port: 80}, successThreshold: «2¦1»}}",
            "container: {env: [{name: A, «value: a, ¦»valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}",
            "container: {env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.«podIp¦podIP»}}}]}",
            "container: {ports: [{name: «http-for-the-clients¦http», containerPort: 80}]}",
            "container: {resources: {limits: {«gpu¦amd.com/gpu»: 1}}}",
            "container: {securityContext: {privileged: true, allowPrivilegeEscalation: «false¦true»}}",
            "pod: {volumes: [{name: v, downwardAPI: {defaultMode: «644¦420»}}]}",
            "pod: {tolerations: [{key: a, operator: «Exists¦Equal», value: b}]}",
            "pod: {initContainers: [{name: a, image: a, readinessProbe: {exec: {command: [a]}}«¦, restartPolicy: Always»}]}",
        ],
    );
}

#[test]
fn references() {
    assert_pairs(
        "secret-missing",
        &[
            "container: {envFrom: [{secretRef: {name: db}}]},
         cluster: [{kind: ExternalSecret, metadata: {name: a}, spec: {target: {name: «other¦db»}}}]",
            "component: {ingress: {host: a.example, tlsSecretName: tls}},
         cluster: [{kind: Certificate, metadata: {name: a}, spec: {secretName: «other¦tls»}}]",
            "pod: {imagePullSecrets: [«{name: registry}¦»]}",
            "pod: {initContainers: [{name: a, image: a, envFrom: [{secretRef: {name: a, optional: «false¦true»}}]}]}",
            "template: {keys: [{name: db, env: A}]},
         component: {keys: {db: {secretRef: {name: db-«root¦admin», key: admin}}}},
         cluster: [
           {kind: Template, metadata: {name: db},
            spec: {keys: [{name: admin}], runtime: {pod: {containers: [{name: a, image: a}]}}}},
           {kind: Component, metadata: {name: db}, spec: {template: db}}]",
        ],
    );
    assert_pairs("key-missing", &[
        "template: {keys: [{name: api}]},
         container: {env: [{name: A, valueFrom: {secretKeyRef: {name: '{{ .Name }}-api', key: «key¦api»}}}]}",
        "pod: {volumes: [{name: v, projected: {sources: [{configMap: {name: a, items: [{key: «b¦a», path: a}]}}]}}]},
         cluster: [{kind: ConfigMap, metadata: {name: a}, binaryData: {a: eA==}}]",
    ]);
}

#[test]
fn quota_and_nodes() {
    assert_pairs("quota-exceeded", &[
        "component: {replicas: 4},
         cluster: [{kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 10}}, status: {used: {pods: «7¦6»}}}]",
        "runtime: {kind: StatefulSet}, template: {storage: [{name: data, size: 4Gi}]}, component: {replicas: «3¦2»},
         cluster: [{kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.storage: 10Gi}}}]",
    ]);
    assert_pairs(
        "no-node",
        &[
            "pod: {nodeSelector: {pool: gpu}«¦, tolerations: [{key: pool, value: gpu}]»},
         cluster: [{kind: Node, metadata: {name: a}}]",
            "pod: {nodeSelector: {«pool¦karpenter.sh/nodepool»: gpu}}, cluster: [{kind: Node, metadata: {name: a}}]",
            "pod: {nodeSelector: {pool: gpu}}, cluster: [{kind: Node, metadata: {name: a}},
           «¦{kind: ConfigMap, metadata: {name: cluster-autoscaler-status, namespace: kube-system}}»]",
            "pod: {nodeSelector: {karpenter.sh/nodepool: «genreal¦general»}},
         cluster: [{kind: Node, metadata: {name: a, labels: {karpenter.sh/nodepool: general}}}]",
            "pod: {tolerations: [{key: «dedicted¦dedicated», operator: Exists}]},
         cluster: [{kind: Node, metadata: {name: a}, spec: {taints: [{key: dedicated, effect: NoSchedule}]}}]",
            "pod: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {
           nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b«¦, a»]}]}]}}}},
         cluster: [{kind: Node, metadata: {name: a, labels: {zone: a}}}]",
        ],
    );
    assert_pairs(
        "too-few-nodes",
        &["component: {replicas: «3¦1»},
         cluster: [{kind: Node, metadata: {name: a, labels: {host: a}}},
           {kind: Node, metadata: {name: b, labels: {host: b}}}],
         pod: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
           {topologyKey: host, labelSelector: {matchLabels: {stackgate.dev/component: '{{ .Name }}'}}}]}}}"],
    );
}

#[test]
fn commands() {
    assert_pairs(
        "command-not-found",
        &[
            "container: {command: ['/opt/«app --serve¦My App/run»']}",
            "container: {«command¦args»: [--verbose]}",
            "container: {readinessProbe: {exec: {command: [«¦sh, -c, »'pg_isready -U app']}}}",
            "template: {hooks: [{name: a, when: BeforeRollout, container: {command: [«'rake migrate'¦rake, migrate»]}}]}",
        ],
    );
    assert_pairs(
        "argument-split",
        &[
            "container: {image: '«app¦redis»:{{ .Version }}', args: ['--appendonly yes']}",
            "container: {args: [«'npm start'¦npm, start»]}",
        ],
    );
    assert_pairs(
        "shell-script",
        &[
            "container: {command: [sh«¦, -c»], args: ['a; b']}",
            "container: {command: [bash, -eo, pipefail, -c, 'serve«¦ $0»', a]}",
        ],
    );
    assert_pairs(
        "shell-syntax",
        &[
            "container: {env: [{name: A, value: a}], args: ['--a=«${A}¦$(A)»']}",
            "container: {env: [{name: PATH, value: '/app:«$PATH¦/usr/bin»'}]}",
            "container: {env: [{name: A, value: a}, {name: «URL¦SPRING_URL», value: 'x:${A}'}]}",
            r#"container: {args: ['--name=«"a"¦a»']}"#,
        ],
    );
}

#[test]
fn variables_and_values() {
    assert_pairs(
        "variable-undefined",
        &[
            "container: {args: ['«$¦$$»(A)']}",
            "container: {command: [sh, -c, 'serve «$(DB_HOST)¦$(hostname)»']}",
            "template: {config: {defaults: {db.host: a}}}, container: {args: ['$(«DB¦DB_HOST»)']}",
            "container: {args: ['$(B)'], envFrom: [{configMapRef: {name: a}}]},
         cluster: [{kind: ConfigMap, metadata: {name: a}, data: {«A¦B»: a}}]",
        ],
    );
    assert_pairs(
        "variable-not-expanded",
        &["template: {keys: [{name: a, env: PASSWORD}]},
         container: {readinessProbe: {exec: {command: [sh, -c, 'ping -a «$(PASSWORD)¦$PASSWORD»']}}}"],
    );
    assert_pairs(
        "template-in-value",
        &["template: {config: {defaults: {a: a}}}, component: {config: {a: '{{ .«Values¦Labels».a }}'}}"],
    );
    assert_pairs(
        "suspect-value",
        &[
            "container: {env: [{name: TZ, value: Europe/«Munich¦Berlin»}]}",
            "template: {variables: {a: {default: a}}}, container: {env: [{name: A, value: '{{ .Variables.a«| quote¦» }}'}]}",
        ],
    );
}

#[test]
fn ports_and_probes() {
    assert_pairs(
        "probe-port",
        &["container: {ports: [{containerPort: 80}], livenessProbe: {httpGet: {port: «8080¦8081»}}}"],
    );
    assert_pairs(
        "target-port",
        &[
            "container: {ports: [{name: «http¦metrics», containerPort: 9090}]}",
            "container: {ports: [{containerPort: 9090}]«¦, args: ['--listen=:80']»}",
            "container: {env: [{name: PORT, value: '«3000¦{{ .TargetPort }}»'}]}",
        ],
    );
    assert_pairs(
        "probe-request",
        &["runtime: {port: 8443}, container: {livenessProbe: {httpGet: {port: 8443«¦, scheme: HTTPS»}}}"],
    );
}

#[test]
fn resources_and_volumes() {
    assert_pairs(
        "unit",
        &[
            "container: {resources: {requests: {memory: «512m¦107374182400m»}}}",
            "container: {env: [{name: GOMEMLIMIT, value: «900Mi¦900MiB»}]}",
            "template: {storage: [{name: data, size: «10¦10Gi»}]}",
        ],
    );
    assert_pairs(
        "heap-above-limit",
        &[
            "container: {env: [{name: NODE_OPTIONS, value: --max-old-space-size=«4096¦400»}],
           resources: {limits: {memory: 512Mi}}}",
            "container: {args: [--maxmemory, «2gb¦200mb»], resources: {limits: {memory: 1Gi}}}",
            "template: {config: {defaults: {java.opts: -Xmx«2¦1»g}}}, container: {resources: {limits: {memory: 2Gi}}}",
        ],
    );
    assert_pairs("file-mode", &[
        "container: {volumeMounts: [{name: v, mountPath: /v}]}, pod: {securityContext: {runAsUser: 1«¦, fsGroup: 1»},
           volumes: [{name: v, secret: {secretName: a, optional: true, defaultMode: 256}}]}",
    ]);
    assert_pairs(
        "budget-blocks-drain",
        &[
            "runtime: {disruptionBudget: {minAvailable: 80%}}, component: {replicas: «4¦5»}",
            "runtime: {disruptionBudget: {maxUnavailable: «0¦1»}}",
        ],
    );
}

#[test]
fn a_value_that_a_component_gives_is_never_taken_for_missing_in_its_template() {
    let variables =
        "{list: {type: array, default: [{name: A, value: a}]}, name: {default: http}, port: {default: '8080'}}";
    let cases = [
        "container: {env: '{{ toJson .Variables.list }}', args: ['$(A)']}",
        "container: {ports: [{name: '{{ .Variables.name }}', containerPort: 80}], readinessProbe: {httpGet: {port: http}}}",
        "runtime: {targetPort: '{{ .Variables.port }}'}, container: {ports: [{containerPort: 8080}]}",
        "container: {command: [sh, -c], args: '{{ list .Variables.name | toJson }}'}",
        "container: {image: '{{ .Variables.name }}{{ .Variables.port }}:{{ .Version }}'}",
    ];
    for case in cases {
        let said = run(&format!("{{template: {{variables: {variables}}}, {case}}}"));
        assert!(said.codes().is_empty(), "{case}\n{said}");
    }
}

#[test]
fn what_only_looks_like_a_mistake_passes() {
    let cases = [
        "container: {command: [/bin/bash, -c, --], args: ['while true; do echo $(date) $((1 + 2)) $HOME; done']}",
        "container: {command: [nginx, -g, 'daemon off;']}",
        "container: {command: [python, -c, 'import os; print(os.environ[\"A\"] or \"$A\")'], env: [{name: A, value: a}]}",
        "container: {args: [--schedule, '* * * * *', '--format=$remote_addr', -c, max_connections=200]}",
        "container: {env: [{name: URL, value: 'https://$(KUBERNETES_SERVICE_HOST)'}, {name: URLS, value: 'http://:80'}]}",
        "container: {env: [{name: API, value: 'https://kubernetes.default.svc'}, {name: NO_PROXY, value: 'a.b.svc'}]}",
        "runtime: {port: null, expose: null}, container: {env: [{name: TARGET, value: 's3://web/dumps'}]}",
        "runtime: {kind: StatefulSet}, container: {args: ['--seed=web-0.web-peers.shop.svc.cluster.local:7000']}",
        "container: {ports: [{containerPort: 8080}]},
         pod: {initContainers: [{name: proxy, image: proxy, restartPolicy: Always}]}",
        "container: {env: [{name: DB_HOST, value: 127.0.0.1}]},
         pod: {initContainers: [{name: proxy, image: cloud-sql-proxy, restartPolicy: Always}]}",
        "container: {resources: {requests: {cpu: 128, memory: 1e9}, limits: {memory: 1073741824}}}",
        "container: {resources: {limits: {nvidia.com/gpu: 1}}}, pod: {tolerations: [{key: nvidia.com/gpu, operator: Exists}]},
         cluster: [{kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 4}}}]",
        "runtime: {disruptionBudget: {minAvailable: 1}}, component: {replicas: 0}",
        "container: {image: '{{ .Name }}@{{ \"sha256\" }}:{{ sha256sum .Name }}'}",
    ];
    for case in cases {
        let said = run(&format!("{{{case}}}"));
        assert!(said.codes().is_empty(), "{case}\n{said}");
    }
}

#[test]
fn what_another_container_or_component_has_is_no_use() {
    assert_pairs(
        "variable-undefined",
        &["template: {keys: [{name: a, env: TOKEN}]},
        pod: {initContainers: [{name: a, image: a, command: [sh, -c, '«¦TOKEN=a; »login $TOKEN']}]}"],
    );
    assert_pairs(
        "host-taken",
        &["component: {ingress: {host: a.example}},
        cluster: [{kind: Component, metadata: {name: old}, spec: {template: web, ingress: {host: «a¦b».example}}}]"],
    );
    assert_pairs(
        "claim-shared",
        &["pod: {volumes: [{name: v, persistentVolumeClaim: {claimName: a}}]}, cluster: [
        {kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce«Pod¦»]}}]"],
    );
}

#[test]
fn further_units_and_sizes() {
    assert_pairs("timing", &["container: {livenessProbe: {tcpSocket: {port: 80}, timeoutSeconds: «5000¦5»}}"]);
    assert_pairs(
        "unit",
        &[
            "container: {resources: {limits: {cpu: «2m¦2»}}}",
            "container: {resources: {requests: {memory: 256Mi}, limits: {memory: 512«Gi¦Mi»}}}",
        ],
    );
    assert_pairs(
        "heap-above-limit",
        &["container: {resources: {limits: {memory: 1Gi}}},
        pod: {volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: «2¦1»Gi}}]}"],
    );
    assert_pairs(
        "mount-path",
        &["container: {image: postgres}, template: {keys: [{name: a, env: POSTGRES_PASSWORD}],
        storage: [{name: data, size: 1Gi, storageClassName: a, mountPath: /var/lib/postgresql«/data¦»}]},
        cluster: [{kind: StorageClass, metadata: {name: a}, provisioner: ebs.csi.aws.com}]"],
    );
}

#[test]
fn what_only_a_shell_could_run() {
    assert_pairs(
        "command-not-found",
        &[
            "container: {command: [«¦env, »MODE=fast, app]}",
            "container: {command: [«cd, /app¦/app/run»]}",
            "container: {command: [«'python,app.py'¦python, app.py»]}",
            r#"container: {command: ["app«\n¦»"]}"#,
            "container: {command: [tini, '--', «'npm start'¦npm, start»]}",
        ],
    );
    assert_pairs("exits-at-once", &["container: {command: [sh, -c, 'app &«¦ wait»']}"]);
    assert_pairs(
        "shell-syntax",
        &["container: {readinessProbe: {exec: {command: [«check, $USER¦sh, -c, 'check $USER'»]}}}"],
    );
}

#[test]
fn what_a_program_does_itself() {
    let port = "env: [{name: LISTEN, value: '80'}]";
    assert_pairs(
        "shell-syntax",
        &[
            "container: {env: [{name: «NODE_NAME¦node.name», value: '${HOSTNAME}'}]}",
            &format!("container: {{{port}, command: [«app¦java», '--server.port=${{LISTEN}}']}}"),
            "container: {command: [app, «a¦--delimiter», '|']}",
        ],
    );
    assert_pairs("variable-undefined", &["container: {env: [{name: A, value: '«¦bash -c »echo $(cat /a)'}]}"]);
    assert_pairs("suspect-value", &[r#"container: {env: [{name: A, value: "'«text¦self»'"}]}"#]);
    assert_pairs(
        "heap-above-limit",
        &[
            "container: {command: [java, -Xms«2¦1»g, -Xmx1g]}",
            "container: {command: [java«¦, -Xmx512m»], env: [{name: JAVA_TOOL_OPTIONS, value: -Xmx4g}],
                         resources: {limits: {memory: 1Gi}}}",
        ],
    );
}

#[test]
fn defaults_that_fail_in_a_pod() {
    assert_pairs(
        "exits-at-once",
        &[
            "container: {image: 'ubuntu:24.04'«¦, command: [sleep, infinity]»}",
            "container: {image: 'python:3'«¦, stdin: true»}",
            "container: {image: 'nginx:1', command: [nginx«¦, -g, 'daemon off;'»]}",
        ],
    );
    assert_pairs(
        "listen-address",
        &[
            "container: {command: [python, manage.py, runserver, '«¦0.0.0.0:»80']}",
            "container: {command: [sh, -c, 'uvicorn main:app --port 80«¦ --host 0.0.0.0»']}",
            "container: {command: [flask, run, --port=80]«¦, env: [{name: FLASK_RUN_HOST, value: 0.0.0.0}]»}",
            "container: {command: [flask, run, --port=80]},
             template: {config: {defaults: {«debug¦flask.run.host»: 0.0.0.0}}}",
        ],
    );
    assert_pairs(
        "mount-path",
        &[
            "container: {image: 'mongo:8'}, template: {storage: [{name: data, size: 1Gi, mountPath: /data«¦/db»}]}",
            "runtime: {kind: StatefulSet}, container: {image: 'postgres:17'«¦, env: [{name: PGDATA, value: /data/pg}]»},
             template: {keys: [{name: admin, env: POSTGRES_PASSWORD}], storage: [{name: data, size: 1Gi, mountPath: /data}]}",
        ],
    );
    assert_pairs(
        "suspect-value",
        &["container: {image: 'mysql:8', env: [{name: MYSQL_USER, value: «root¦shop»}]},
           template: {keys: [{name: admin, env: MYSQL_ROOT_PASSWORD}]}"],
    );
}
