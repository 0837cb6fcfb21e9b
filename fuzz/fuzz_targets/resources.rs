//! The typing of resources. The input is tried as a template string in a field of each type, and then as a file with
//! CRDs, Templates and Components of its own.

#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value, json};
use stackgate_model::{Kind, Observed, Plan, Snapshot, admission::judge_object, plan, schemas::Schemas};

struct Field {
    name: &'static str,
    schema: &'static str,
    fits: fn(&Value) -> bool,
}

const FIELDS: [Field; 8] = [
    Field { name: "text", schema: "type: string", fits: Value::is_string },
    Field { name: "count", schema: "type: integer", fits: Value::is_i64 },
    Field { name: "share", schema: "type: number", fits: Value::is_number },
    Field { name: "flag", schema: "type: boolean", fits: Value::is_boolean },
    Field { name: "port", schema: "x-kubernetes-int-or-string: true", fits: |port| port.is_i64() || port.is_string() },
    Field {
        name: "counts",
        schema: "{type: array, items: {type: integer}}",
        fits: |list| list.as_array().is_some_and(|items| items.iter().all(|item| item.is_i64() || item.is_null())),
    },
    Field {
        name: "texts",
        schema: "{type: object, additionalProperties: {type: string}}",
        fits: |map| map.as_object().is_some_and(|map| map.values().all(|text| text.is_string() || text.is_null())),
    },
    Field {
        name: "values",
        schema: "{type: object, x-kubernetes-preserve-unknown-fields: true}",
        fits: Value::is_object,
    },
];

static THING: LazyLock<Arc<Schemas>> = LazyLock::new(|| {
    let property = |field: &Field| (field.name.to_owned(), serde_saphyr::from_str::<Value>(field.schema).unwrap());
    let spec = json!({"type": "object", "properties": FIELDS.iter().map(property).collect::<Map<_, _>>()});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let names = json!({"kind": "Thing", "plural": "things"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let schemas = schemas(&[json!({"kind": "CustomResourceDefinition", "spec": spec})]);
    // Without this, a mistake in the fixture would let every input pass unseen.
    assert_eq!(render(&schemas, "count", "{{ .Variables.number }}").unwrap()["spec"], json!({"count": 3}));
    schemas
});

fn schemas(objects: &[Value]) -> Arc<Schemas> {
    let mut schemas = Schemas::default();
    for object in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        if let Ok(crd) = serde_json::from_value(object.clone()) {
            let _ = schemas.add_crd(&crd);
        }
    }
    Arc::new(schemas)
}

/// Judges each Template and Component in turn, and returns the plans of the Components.
fn plans(schemas: &Arc<Schemas>, objects: &[Value]) -> Vec<Plan> {
    let mut cluster = Snapshot::default();
    cluster.set_schemas(schemas.clone());
    let mut plans = Vec::new();
    for object in objects {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let id = match text("/kind") {
            "Template" => Kind::Template.named(text("/metadata/name")),
            "Component" => Kind::Component.id(text("/metadata/namespace"), text("/metadata/name")),
            _ => continue,
        };
        if cluster.read(id.clone(), &object.to_string()).is_err() {
            continue;
        }
        judge_object(&cluster.get(&id).unwrap(), None, &cluster);
        let observed: &dyn Observed = &cluster;
        plans.extend(observed.component(&id).and_then(|component| plan(&component, observed).ok()));
    }
    plans
}

/// Returns the Thing that has this template string in this field, unless that is refused.
fn render(schemas: &Arc<Schemas>, field: &str, source: &str) -> Option<Value> {
    let variables = json!({
        "text": {"default": "a: b"},
        "number": {"type": "integer", "default": 3},
        "yes": {"type": "boolean", "default": true},
        "list": {"type": "array", "default": ["1", "b"]},
        "map": {"type": "object", "default": {"a": "1"}},
    });
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "spec": {field: source}});
    let spec = json!({"variables": variables, "resources": [{"name": "thing", "retain": false, "object": thing}]});
    let template = json!({"kind": "Template", "metadata": {"name": "t"}, "spec": spec});
    let metadata = json!({"name": "c", "namespace": "shop"});
    let component = json!({"kind": "Component", "metadata": metadata, "spec": {"template": "t"}});
    let plan = plans(schemas, &[template, component]).pop()?;
    Some(serde_json::to_value(&plan.children.first()?.object).unwrap())
}

libfuzzer_sys::fuzz_target!(|source: &str| {
    for field in &FIELDS {
        let Some(thing) = render(&THING, field.name, source) else { continue };
        let value = &thing["spec"][field.name];
        assert!(value.is_null() || (field.fits)(value), "{} has the wrong type: {thing}", field.name);
        let fields = thing["spec"].as_object().into_iter().flatten();
        assert!(fields.into_iter().all(|(name, _)| name == field.name), "another field has appeared: {thing}");
        assert!(thing["kind"] == "Thing" && thing["metadata"]["name"] == "c-thing", "{thing}");
    }
    let objects: Vec<Value> = serde_saphyr::from_multiple(source).unwrap_or_default();
    plans(&schemas(&objects), &objects);
});
