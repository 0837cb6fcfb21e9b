//! The AdmissionReview's wire format: the fields that are read from a request, and how a verdict is written.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::Status;
use kube::core::response::{StatusCause, StatusDetails, reason};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stackgate_model::wording::{clip, count};
use stackgate_model::{Cause, Problem, Problems};
use tokio::time::Instant;

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

/// How long the API server waits unless its `?timeout=` says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// If the warnings together have more characters than this, the API server truncates each one and silently drops the
/// last ones.
const WARNING_ROOM: usize = 4096;

/// The request of an AdmissionReview. It does not implement `Debug`, so that no object ends up in a log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: Kind,
    pub operation: Operation,
    /// Empty while mutating an object that has only a `generateName`.
    #[serde(default)]
    pub name: String,
    pub namespace: Option<String>,
    #[serde(default)]
    pub user_info: UserInfo,
    #[serde(default)]
    pub dry_run: bool,
    /// Left undecoded, so that an object that does not fit our types still gets an answer.
    pub object: Option<Box<RawValue>>,
    pub old_object: Option<Box<RawValue>>,
    /// When the API server stops waiting.
    #[serde(skip, default = "default_deadline")]
    pub deadline: Instant,
}

fn default_deadline() -> Instant {
    Instant::now() + DEFAULT_TIMEOUT
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Kind {
    #[serde(default)]
    pub group: String,
    #[serde(rename = "kind")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl Request {
    /// Reads a whole AdmissionReview. The error says what is wrong with it.
    pub fn decode(body: &[u8], deadline: Instant) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "a JSON object")]
        struct Review {
            api_version: String,
            kind: String,
            request: Request,
        }
        let unreadable = |why: &dyn ToString| format!("the body is not an {KIND}: {}", clip(&why.to_string(), 200));
        // Validating UTF-8 once for the whole body is quicker than letting serde validate each string.
        let text = str::from_utf8(body).map_err(|error| unreadable(&error))?;
        let review: Review = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
        if review.api_version != API_VERSION || review.kind != KIND {
            return Err(format!("the body must have apiVersion {API_VERSION} and kind {KIND}"));
        }
        Ok(Self { deadline, ..review.request })
    }
}

/// The answer to a [`Request`]. It is a denial if any of the problems refuses; the others are warnings.
#[derive(Debug, Default)]
pub struct Verdict {
    pub problems: Problems,
    pub patch: Option<json_patch::Patch>,
}

impl From<Problems> for Verdict {
    fn from(problems: Problems) -> Self {
        Self { problems, patch: None }
    }
}

/// A whole AdmissionReview that holds a response.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Answer {
    pub fn new(request: &Request, verdict: &Verdict) -> Self {
        let allowed = !verdict.problems.refuses();
        let patch = verdict.patch.as_ref().filter(|patch| allowed && !patch.is_empty());
        let Ok(patch) = patch.map(serde_json::to_vec).transpose() else {
            return Self::failure(request, "Stackgate could not encode its patch");
        };
        Self::holding(Response {
            uid: request.uid.clone(),
            allowed,
            status: (!allowed).then(|| denial(request, &verdict.problems)),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(ByteString),
            warnings: warnings(&verdict.problems),
        })
    }

    /// Returns a denial for an internal error, which is not the object's fault.
    pub fn failure(request: &Request, message: &str) -> Self {
        let status = Status::failure(message, reason::INTERNAL_ERROR).with_code(500);
        Self::holding(Response { uid: request.uid.clone(), status: Some(status), ..Response::default() })
    }

    fn holding(response: Response) -> Self {
        Self { api_version: API_VERSION, kind: KIND, response }
    }
}

/// Builds the Status of a denial. For the reason `Invalid`, kubectl prints only the causes, as `field: message`. For
/// other reasons, and for several objects, it prints only the message. So the causes and the message each list all the
/// problems.
///
/// An update is never refused as `Invalid`. `kubectl apply --force` and Flux's `force` take a 422 for the change of an
/// immutable field, and delete the object.
fn denial(request: &Request, problems: &Problems) -> Status {
    let cause = |problem: &Problem| StatusCause {
        reason: if problem.cause == Cause::Forbidden { "FieldValueForbidden" } else { "FieldValueInvalid" }.to_owned(),
        field: if problem.path.steps().is_empty() { "spec".to_owned() } else { problem.path.to_string() },
        message: without_force_triggers(&problem.message),
    };
    let updates = request.operation == Operation::Update;
    let forbidden = updates || problems.refusals().all(|problem| problem.cause == Cause::Forbidden);
    let (code, reason) = if forbidden { (403, reason::FORBIDDEN) } else { (422, reason::INVALID) };
    let lines: Vec<String> = problems.refusals().map(|problem| without_force_triggers(&line(problem))).collect();
    let message = if updates && lines.len() > 1 { format!("\n* {}", lines.join("\n* ")) } else { lines.join("; ") };
    Status::failure(&message, reason).with_code(code).with_details(StatusDetails {
        name: request.name.clone(),
        group: request.kind.group.clone(),
        kind: request.kind.name.clone(),
        uid: String::new(),
        causes: problems.refusals().map(cause).collect(),
        retry_after_seconds: 0,
    })
}

/// Rewords the phrases that make Flux's `force` delete an object. They can get into a message from the API server or
/// from a Template.
fn without_force_triggers(message: &str) -> String {
    message.replace("is immutable", "is unchangeable").replace("immutable field", "unchangeable field")
}

fn line(problem: &Problem) -> String {
    if problem.path.steps().is_empty() { problem.message.clone() } else { problem.to_string() }
}

/// Returns the warnings in a form that the API server passes on unchanged. It would drop a warning that has a control
/// character.
fn warnings(problems: &Problems) -> Vec<String> {
    let all: Vec<String> = problems.warnings().map(|problem| line(problem).replace(char::is_control, " ")).collect();
    if all.iter().map(|warning| warning.chars().count()).sum::<usize>() <= WARNING_ROOM {
        return all;
    }
    // Leave room for the count of omitted warnings, and for the warnings of the API server and other webhooks.
    let mut room = WARNING_ROOM - 512;
    let fits = |warning: &String| room.checked_sub(warning.chars().count()).map(|left| room = left).is_some();
    let mut kept: Vec<String> = all.iter().map(|warning| clip(warning, 1024)).take_while(fits).collect();
    if kept.len() < all.len() {
        kept.push(format!("and {}", count(all.len() - kept.len(), "more warning")));
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stackgate_model::Path;

    use super::*;

    fn answer(problems: impl IntoIterator<Item = Problem>, patch: Value) -> Value {
        answer_to("CREATE", problems, patch)
    }

    fn answer_to(operation: &str, problems: impl IntoIterator<Item = Problem>, patch: Value) -> Value {
        let review = json!({"apiVersion": API_VERSION, "kind": KIND, "request": {
            "uid": "u-1", "kind": {"group": "stackgate.dev", "kind": "Component"}, "operation": operation, "name": "web",
            "object": {"spec": 7}, "oldObject": null,
        }});
        let request = Request::decode(review.to_string().as_bytes(), Instant::now()).unwrap();
        assert!(request.object.is_some() && request.old_object.is_none());
        let verdict =
            Verdict { problems: problems.into_iter().collect(), patch: serde_json::from_value(patch).unwrap() };
        serde_json::to_value(Answer::new(&request, &verdict)).unwrap()["response"].take()
    }

    #[test]
    fn a_patch_is_a_base64_string_and_an_empty_one_is_left_out() {
        assert_eq!(
            answer([], json!([{"op": "remove", "path": "/a"}])),
            json!({"uid": "u-1", "allowed": true, "patchType": "JSONPatch", "patch": "W3sib3AiOiJyZW1vdmUiLCJwYXRoIjoiL2EifV0="})
        );
        assert_eq!(answer([], json!([])), json!({"uid": "u-1", "allowed": true}));
    }

    #[test]
    fn a_denial_has_every_refusal_in_its_message_and_as_a_cause_and_no_patch() {
        let problems = [
            Problem::new(Cause::Invalid, "spec.a", "too big"),
            Problem::new(Cause::Waiting, "spec.b", "not there yet"),
            Problem::new(Cause::Forbidden, Path::default(), "not yours"),
        ];
        assert_eq!(
            answer(problems, json!([{"op": "remove", "path": "/a"}])),
            json!({"uid": "u-1", "allowed": false, "warnings": ["spec.b: not there yet"], "status": {
                "status": "Failure", "code": 422, "reason": "Invalid", "message": "spec.a: too big; not yours",
                "details": {"name": "web", "group": "stackgate.dev", "kind": "Component", "causes": [
                    {"reason": "FieldValueInvalid", "field": "spec.a", "message": "too big"},
                    {"reason": "FieldValueForbidden", "field": "spec", "message": "not yours"},
                ]},
            }})
        );
    }

    #[test]
    fn a_denial_for_lack_of_permission_alone_is_forbidden() {
        let status = &answer([Problem::new(Cause::Forbidden, "spec.a", "not yours")], Value::Null)["status"];
        assert_eq!((&status["code"], &status["reason"]), (&json!(403), &json!("Forbidden")));
    }

    #[test]
    fn the_denial_of_an_update_gives_force_no_cause_to_delete() {
        let problems = [("spec.a", "field is immutable"), ("spec.b", "an immutable field")];
        let problems = problems.map(|(path, message)| Problem::new(Cause::Invalid, path, message));
        let status = &answer_to("UPDATE", problems, Value::Null)["status"];
        assert_eq!((&status["code"], &status["reason"]), (&json!(403), &json!("Forbidden")));
        assert_eq!(status["message"], "\n* spec.a: field is unchangeable\n* spec.b: an unchangeable field");
        assert!(!status.to_string().contains("immutable"), "{status}");
    }

    #[test]
    fn warnings_lose_their_control_characters_and_those_that_do_not_fit_are_counted() {
        let notice = |message: String| Problem::new(Cause::Notice, Path::default(), message);
        assert_eq!(answer([notice("one\ntwo".into())], Value::Null)["warnings"], json!(["one two"]));

        let many = answer((0..50).map(|number| notice(format!("{number:é>100}"))), Value::Null);
        let many = many["warnings"].as_array().unwrap();
        assert_eq!((many.len(), &many[35]), (36, &json!("and 15 more warnings")));
    }
}
