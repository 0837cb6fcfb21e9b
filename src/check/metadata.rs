//! What the API server demands of any object's `metadata`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value};
use stackgate_model::wording::suggest;
use stackgate_model::{Path, Problems, syntax};

use super::schema::wrong_type;

const WRITTEN: [&str; 7] =
    ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "generateName"];
/// The fields that `kubectl get` also prints. They are accepted, since the API server assigns them itself.
const ASSIGNED: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
pub const MOST_ANNOTATION_BYTES: usize = 256 * 1024;

/// Checks an object's metadata, and returns the parts of it that are valid.
pub fn read(metadata: &Value, problems: &mut Problems) -> ObjectMeta {
    let at = Path::new("metadata");
    let mut fields = map(metadata, &at, problems);
    for name in fields.keys().filter(|name| !WRITTEN.contains(&name.as_str()) && !ASSIGNED.contains(&name.as_str())) {
        problems.invalid(at.field(name), format!("unknown field; {}", suggest(name, WRITTEN)));
    }
    let mut take = |name: &str| (fields.remove(name).unwrap_or_default(), at.field(name));

    let (name, at) = take("name");
    if name.is_null() || name == "" {
        problems.invalid(&at, "is required; add it");
    }
    let name = optional_text(&name, &at, syntax::subdomain, problems);
    let (namespace, at) = take("namespace");
    let namespace = optional_text(&namespace, &at, syntax::dns_label, problems);

    let (labels, at) = take("labels");
    let labels = pairs(&labels, &at, |key, value| syntax::label_key(key).and(syntax::label_value(value)), problems);
    let (annotations, at) = take("annotations");
    let annotations = pairs(&annotations, &at, |key, _| syntax::label_key(&key.to_lowercase()), problems);
    let bytes: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MOST_ANNOTATION_BYTES {
        problems.invalid(at, format!("come to {bytes} bytes, over the limit of 256 KiB"));
    }

    let (finalizers, at) = take("finalizers");
    for (index, finalizer) in list(&finalizers, &at, problems).iter().enumerate() {
        optional_text(finalizer, &at.index(index), syntax::label_key, problems);
    }
    let (owners, at) = take("ownerReferences");
    for (index, owner) in list(&owners, &at, problems).iter().enumerate() {
        for field in ["apiVersion", "kind", "name", "uid"]
            .into_iter()
            .filter(|field| owner[field].as_str().is_none_or(str::is_empty))
        {
            problems.invalid(at.index(index).field(field), "is required; add it");
        }
    }
    ObjectMeta { name, namespace, labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
}

/// Returns the path that the API server would report. It names `metadata.labels` as a whole, for example, rather than
/// the label.
pub fn reported_path(path: &Path) -> Path {
    let wholes = ["metadata.labels", "metadata.annotations", "metadata.finalizers"].map(Path::new);
    wholes.into_iter().find(|whole| path.starts_with(whole)).unwrap_or_else(|| path.clone())
}

fn map(value: &Value, at: &Path, problems: &mut Problems) -> Map<String, Value> {
    if !value.is_object() && !value.is_null() {
        problems.invalid(at, wrong_type("a map", value));
    }
    value.as_object().cloned().unwrap_or_default()
}

fn list<'a>(value: &'a Value, at: &Path, problems: &mut Problems) -> &'a [Value] {
    if !value.is_array() && !value.is_null() {
        problems.invalid(at, wrong_type("a list", value));
    }
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Reads a string. `null` counts as the empty string, as in Go.
fn text(value: &Value) -> Result<&str, String> {
    if value.is_null() { Ok("") } else { value.as_str().ok_or_else(|| wrong_type("a string", value)) }
}

fn optional_text(
    value: &Value,
    at: &Path,
    form: fn(&str) -> Result<(), String>,
    problems: &mut Problems,
) -> Option<String> {
    let text = problems.check(at, text(value)).filter(|text| !text.is_empty())?;
    problems.check(at, form(text));
    Some(text.to_owned())
}

fn pairs(
    value: &Value,
    at: &Path,
    form: fn(&str, &str) -> Result<(), String>,
    problems: &mut Problems,
) -> stackgate_model::api::Strings {
    let sound = map(value, at, problems).into_iter().filter_map(|(key, value)| {
        let value = text(&value).and_then(|value| form(&key, value).map(|()| value.to_owned()));
        problems.check(at.field(&key), value).map(|value| (key, value))
    });
    sound.collect()
}
