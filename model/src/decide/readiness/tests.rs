use serde_json::{Value, json};

use super::*;
use crate::{Problem, labels, world::World};

const WEB: &str = "
    kind: Template
    metadata: {name: web}
    spec: {runtime: {port: 80, expose: [Ingress], pod: {containers: [{name: web, image: web}]}}}
    ---
    kind: Component
    metadata: {name: web}
    spec: {template: web, ingress: {host: a.example.com, issuerRef: {name: ca}}}";

const ENDPOINTS: &str =
    "{kind: EndpointSlice, metadata: {name: e, labels: {kubernetes.io/service-name: web}}, endpoints: [{}]}";

fn child(kind: &str, name: &str, mut object: Value) -> String {
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    object["metadata"]["labels"] = json!({labels::MANAGED_BY: "stackgate", labels::COMPONENT: "web"});
    object.to_string()
}

/// A Deployment that wants one pod, with these counts in its status.
fn deployment([total, updated, available]: [i32; 3], conditions: &Value) -> String {
    let status = json!({"replicas": total, "updatedReplicas": updated, "availableReplicas": available, "conditions": conditions});
    child("Deployment", "web", json!({"status": status}))
}

fn pod(container: &Value) -> String {
    let pod = json!({
        "metadata": {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-1"}]},
        "spec": {"containers": [{"name": "web", "resources": {"limits": {"memory": "64Mi"}}}]},
        "status": {"containerStatuses": [container]},
    });
    child("Pod", "web-1-a", pod)
}

fn health(world: &str, objects: &[String]) -> Health {
    let world = objects.iter().fold(World::of(world), |world, object| world.with(object));
    applied(&ResolvedComponent::new(&world.component("web"), world.observed()), &world.plan("web").unwrap())
}

#[test]
fn ready_takes_a_finished_rollout_an_endpoint_and_a_certificate_that_has_not_failed() {
    let done = deployment([1, 1, 1], &json!([]));
    let unissued = json!([{"type": "Ready", "status": "False", "reason": "DoesNotExist", "message": "no issuer"}]);
    let certificate = child("Certificate", "web-tls", json!({"status": {"conditions": unissued}}));
    let unseen = child("Deployment", "web", json!({"metadata": {"generation": 2}}));
    let progressing = |message| Reason::Progressing.reconciling(message);
    let table = [
        (vec![], progressing("its Deployment is about to be created")),
        (vec![unseen], progressing("rolling out a change")),
        (vec![deployment([2, 1, 1], &json!([]))], progressing("1 of 1 pods updated, 1 of 2 available")),
        (vec![done.clone()], progressing("its Service has no ready endpoint yet")),
        (vec![done.clone(), ENDPOINTS.to_owned()], Reason::Available.ready("1 pod ready")),
        (
            vec![done, ENDPOINTS.to_owned(), certificate],
            Reason::CertificateNotReady.reconciling(r#"Certificate "web-tls" is not ready (DoesNotExist): no issuer"#),
        ),
    ];
    for (objects, expected) in table {
        assert_eq!(health(WEB, &objects), expected);
    }
}

#[test]
fn a_stuck_pod_gives_its_own_reason_and_stalls_after_the_deadline() {
    let waiting = |reason| json!({"waiting": {"reason": reason, "message": "backing off"}});
    let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason}});
    let out_of_memory = "was killed at its memory limit of 64Mi; raise the limit";
    let table = [
        (waiting("ImagePullBackOff"), json!({}), "ImagePullBackOff", "backing off"),
        (waiting("CrashLoopBackOff"), ended(2, "Error"), "CrashLoopBackOff", "exited with code 2 (Error); backing off"),
        (ended(2, "Error"), json!({}), "CrashLoopBackOff", "exited with code 2 (Error)"),
        (waiting("CrashLoopBackOff"), ended(137, "OOMKilled"), "OOMKilled", out_of_memory),
        (ended(137, "OOMKilled"), json!({}), "OOMKilled", out_of_memory),
    ];
    let overdue = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    for (state, last, reason, detail) in table {
        let pod = pod(&json!({"name": "web", "restartCount": 3, "state": state, "lastState": last}));
        let message = format!(r#"pod web-1-a: container "web": {detail}"#);
        let with = |conditions: &Value| health(WEB, &[deployment([1, 1, 0], conditions), pod.clone()]);
        assert_eq!(with(&json!([])), Health::reconciling(reason, &message));
        assert_eq!(with(&overdue), Health::stalled(reason, &message));
    }
}

#[test]
fn no_pods_is_ready_only_once_the_last_has_gone() {
    let none = child("Deployment", "web", json!({"spec": {"replicas": 0}}));
    let disabled = "{kind: Stack, metadata: {name: shop}, spec: {disabled: true}}".to_owned();
    assert!(health(WEB, std::slice::from_ref(&none)).is(Reason::ScaledToZero));
    assert!(health(WEB, &[none.clone(), disabled]).is(Reason::Disabled));
    assert_eq!(health(WEB, &[none, pod(&json!({}))]).message, r#"waits for Pod "web-1-a" to go"#);
}

#[test]
fn a_dependency_holds_back_only_a_workload_that_does_not_exist_yet() {
    let dependent = WEB.replace("{template: web,", "{template: web, dependsOn: [db],");
    assert_eq!(health(&dependent, &[]), Reason::WaitingForDependency.reconciling("waits for db (does not exist)"));
    assert!(health(&dependent, &[deployment([1, 1, 1], &json!([])), ENDPOINTS.to_owned()]).is(Reason::Available));
}

#[test]
fn the_gravest_problem_names_the_reason() {
    let table: [(&[Cause], Phase, Reason); 5] = [
        (&[Cause::Invalid, Cause::TemplateNotFound], Phase::Reconciling, Reason::TemplateNotFound),
        (&[Cause::Conflict, Cause::KeyLost], Phase::Stalled, Reason::KeyLost),
        (&[Cause::Invalid, Cause::Conflict], Phase::Stalled, Reason::Conflict),
        (&[Cause::Waiting, Cause::Storage], Phase::Stalled, Reason::Invalid),
        (&[Cause::Waiting, Cause::Notice], Phase::Reconciling, Reason::WaitingForDependency),
    ];
    for (causes, phase, reason) in table {
        let health = unplanned(&causes.iter().map(|cause| Problem::new(*cause, "spec", "why")).collect());
        assert!(health.phase == phase && health.is(reason), "{causes:?}: {health:?}");
    }
}
