//! Ports, Service types, Ingresses and certificates, and what surrounds the pods.

use serde_json::{Value, json};
use stackgate_harness::ClusterOnly;

use crate::{
    fixtures::{Web, revisions},
    private, shared,
};

#[test]
fn extra_ports_join_the_main_one_and_may_be_optional() {
    let ns = shared().namespace("ports");
    let web = Web::applied(
        &ns,
        "
        variables: {admin: {default: ''}}
        runtime:
          targetPort: 8080
          appProtocol: http
          extraPorts:
            - {name: quic, port: 80, protocol: UDP}
            - {name: admin, port: '{{ .Variables.admin }}', targetPort: 9000}",
    );
    web.run(&ns, "web", "{variables: {admin: '81'}}");
    let ports = json!([
        {"name": "main", "port": 80, "targetPort": 8080, "protocol": "TCP", "appProtocol": "http"},
        {"name": "quic", "port": 80, "targetPort": 80, "protocol": "UDP"},
        {"name": "admin", "port": 81, "targetPort": 9000, "protocol": "TCP"},
    ]);
    assert_eq!(ns.get("service/web")["spec"]["ports"], ports);
    ns.rejects(&web.component("web", "{variables: {admin: '80'}}"), "spec.variables.admin", "port 80 twice");
    web.run(&ns, "web", "{}");
    assert_eq!(ns.get("service/web")["spec"]["ports"], json!([ports[0], ports[1]]));
    assert_eq!(revisions(&ns, "web"), 1);
}

#[test]
fn a_component_is_exposed_only_as_its_template_allows() {
    let ns = shared().namespace("expose");
    let web = Web::applied(&ns, "{runtime: {expose: [NodePort]}}");
    ns.rejects(&web.component("web", "{serviceType: LoadBalancer}"), "spec.serviceType", "does not allow LoadBalancer");
    ns.rejects(&web.component("web", "{ingress: {host: a.example}}"), "spec.ingress", "does not allow Ingress");

    web.run(&ns, "web", "{serviceType: NodePort}");
    let service = ns.get("service/web");
    assert!(service["spec"]["ports"][0]["nodePort"].is_number());
    ns.rejects_in_cluster(
        ClusterOnly::Impact,
        &web.template("{runtime: {expose: []}}"),
        "spec.runtime.expose",
        &format!("would break {ns}/web"),
    );
    web.run(&ns, "web", "{}");
    let spec = &ns.get("service/web")["spec"];
    assert_eq!([&spec["type"], &spec["ports"][0]["nodePort"]], [&json!("ClusterIP"), &Value::Null]);
    assert_eq!(spec["clusterIP"], service["spec"]["clusterIP"]);
}

#[test]
fn an_ingress_leads_to_the_main_port_and_goes_when_it_is_not_wanted() {
    let ns = shared().namespace("ingress");
    let web = Web::applied(&ns, "{runtime: {expose: [Ingress], ingressAnnotations: {example.com/app: '{{ .Name }}'}}}");
    let ingress = |fields: &str| web.component("web", &format!("ingress: {{{fields}}}"));
    ns.rejects(&ingress("host: 'https://a.example'"), "spec.ingress.host", "is not a host name");
    ns.rejects(&ingress("host: a.example, path: api"), "spec.ingress.path", "use one like /api");
    let both = ingress("host: a.example, tlsSecretName: a, issuerRef: {name: b}");
    ns.rejects(&both, "spec.ingress.tlsSecretName", "cannot stand beside issuerRef");

    ns.accepts(&ingress("host: a.example, path: /api, className: edge, tlsSecretName: mine"));
    let made = ns.wait_for("ingress/web");
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/api", "pathType": "Prefix", "backend": backend}]);
    let spec = json!({
        "ingressClassName": "edge",
        "rules": [{"host": "a.example", "http": {"paths": paths}}],
        "tls": [{"hosts": ["a.example"], "secretName": "mine"}],
    });
    assert_eq!(made["spec"], spec);
    assert_eq!(made["metadata"]["annotations"]["example.com/app"], "web");
    ns.accepts(&web.component("web", "{}"));
    ns.wait_gone("ingress/web");
}

#[test]
fn a_budget_an_account_and_a_strategy_come_and_go_with_the_template() {
    let ns = shared().namespace("around");
    let web = Web::new("{}");
    ns.accepts(&web.template(
        "{runtime: {disruptionBudget: {maxUnavailable: 1}, serviceAccount: {annotations: {role: '{{ .Name }}'}},
          strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}, progressDeadlineSeconds: 90}}",
    ));
    web.run(&ns, "web", "{replicas: 2}");
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"stackgate.dev/component": "web"}}});
    assert_eq!(ns.get("pdb/web")["spec"], budget);
    assert_eq!(ns.get("serviceaccount/web")["metadata"]["annotations"]["role"], "web");
    let spec = &ns.get("deployment/web")["spec"];
    assert_eq!(spec["template"]["spec"]["serviceAccountName"], "web");
    assert_eq!(spec["strategy"]["rollingUpdate"], json!({"maxSurge": 2, "maxUnavailable": 0}));
    assert_eq!(spec["progressDeadlineSeconds"], 90);

    ns.accepts(&web.template("{}"));
    ns.wait_gone("pdb/web");
    ns.wait_gone("serviceaccount/web");
    let spec = &ns.get("deployment/web")["spec"];
    assert_eq!(spec["template"]["spec"]["serviceAccountName"], Value::Null);
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxSurge"], "25%");
}

#[test]
fn cert_manager_may_be_absent_arrive_and_leave_without_a_restart() {
    let cluster = private();
    let ns = cluster.namespace("tls");
    let web = Web::applied(&ns, "{runtime: {expose: [Ingress]}}");
    let spec = "ingress: {host: a.example, issuerRef: {name: acme, kind: ClusterIssuer}}";
    let warnings = ns.accepts(&web.component("web", spec));
    assert_eq!(warnings, ["spec.ingress.issuerRef: cert-manager is not installed; the certificate waits for it"]);
    let says_so = || {
        let message = ns.wait_condition("component/web", "Ready", false, "WaitingForDependency");
        assert_eq!(message, "spec.ingress.issuerRef needs cert-manager, which is not installed");
    };
    says_so();
    assert_eq!(ns.get("ingress/web")["spec"]["tls"][0]["secretName"], "web-tls");

    for _ in 0..2 {
        cluster.install_crd("cert-manager-certificates");
        ns.wait_ready("component/web");
        let certificate = ns.wait_for("certificates.cert-manager.io/web-tls");
        assert_eq!(certificate["spec"]["secretName"], "web-tls");
        assert_eq!(certificate["spec"]["dnsNames"], json!(["a.example"]));
        assert_eq!(certificate["spec"]["issuerRef"], json!({"name": "acme", "kind": "ClusterIssuer"}));
        cluster.kubectl(&["delete", "crd/certificates.cert-manager.io"]);
        says_so();
    }
    assert_eq!(revisions(&ns, "web"), 1);

    ns.kubectl(&["create", "secret", "generic", "other-tls"]);
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &web.component("other", spec),
        "metadata.name",
        r#"Secret "other-tls", which exists and is someone else's"#,
    );
}
