//! Merging the OpenAPI documents of many API groups into one set of definitions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

const KINDS: &str = "x-kubernetes-group-version-kind";
const SCOPE: &str = "x-kubernetes-scope";
const CATEGORIES: &str = "x-kubernetes-categories";
const OPENAPI_REFS: &str = "#/components/schemas/";
const OUR_REFS: &str = "#/definitions/";

/// A kind that discovery lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub namespaced: bool,
    pub categories: Vec<String>,
}

/// Schemas by their keys.
pub type Schemas = BTreeMap<String, Value>;

/// The schemas of one cluster. References have the form `#/definitions/<key>`.
#[derive(Debug, Default)]
pub struct Definitions {
    definitions: Schemas,
}

impl From<Schemas> for Definitions {
    fn from(definitions: Schemas) -> Self {
        Self { definitions }
    }
}

impl Definitions {
    /// Builds the definitions from one group's `components.schemas`. Also returns the kinds that those do not describe.
    pub fn from_openapi(mut schemas: BTreeMap<String, Value>, kinds: &[Kind]) -> (Self, Vec<&Kind>) {
        let mut missing: Vec<&Kind> = kinds.iter().collect();
        for schema in schemas.values_mut() {
            visit(schema, &mut localise);
            let Some(kind) = kinds.iter().find(|kind| describes(schema, kind)) else { continue };
            missing.retain(|other| !describes(schema, other));
            schema[SCOPE] = json!(if kind.namespaced { "Namespaced" } else { "Cluster" });
            schema[CATEGORIES] = json!(kind.categories);
        }
        (Self { definitions: schemas }, missing)
    }

    /// The kinds of one group, and all that they refer to.
    pub fn of_group(&self, group: &str) -> Self {
        let belongs =
            |schema: &Value| kinds_of(schema).next().is_some() && kinds_of(schema).all(|of| of["group"] == group);
        let roots = self.definitions.iter().filter(|(_, schema)| belongs(schema));
        let mut wanted: Vec<String> = roots.map(|(key, _)| key.clone()).collect();
        let mut definitions = BTreeMap::new();
        while let Some(key) = wanted.pop() {
            if definitions.contains_key(&key) {
                continue;
            }
            let Some(schema) = self.definitions.get(&key) else { continue };
            let mut schema = schema.clone();
            visit(&mut schema, &mut |node| wanted.extend(target(node)));
            definitions.insert(key, schema);
        }
        Self { definitions }
    }

    /// Adds another group's definitions. Groups repeat the types that they share, so the first definition is kept,
    /// unless the later one comes from the group that serves the type.
    pub fn merge(&mut self, other: Self) {
        for (key, schema) in other.definitions {
            let serves = |schema: &Value| schema.get(SCOPE).is_some();
            if self.definitions.get(&key).is_none_or(|known| !serves(known) && serves(&schema)) {
                self.definitions.insert(key, schema);
            }
        }
    }

    /// Returns the schemas. A dangling reference becomes "any value", so that readers can resolve every reference.
    pub fn into_schemas(mut self) -> Schemas {
        let keys: BTreeSet<String> = self.definitions.keys().cloned().collect();
        for schema in self.definitions.values_mut() {
            visit(schema, &mut |node| {
                if node.contains_key("$ref") && !target(node).is_some_and(|key| keys.contains(&key)) {
                    node.remove("$ref");
                    node.insert("x-kubernetes-preserve-unknown-fields".to_owned(), true.into());
                }
            });
        }
        self.definitions
    }
}

/// Rewrites each reference as `allOf: [{$ref: <key>}]`, the only form that platform-mesh's gateway follows.
pub fn to_bare_references(schema: &mut Value) {
    visit(schema, &mut |node| {
        let Some(key) = target(node) else { return };
        node.remove("$ref");
        if let Value::Array(members) = node.entry("allOf").or_insert_with(|| json!([])) {
            members.insert(0, json!({"$ref": key}));
        }
    });
}

/// Undoes [`to_bare_references`].
pub fn from_bare_references(schema: &mut Value) {
    visit(schema, &mut |node| {
        unwrap_lone_reference(node);
        if let Some(Value::String(key)) = node.get_mut("$ref") {
            *key = format!("{OUR_REFS}{}", key.replace('~', "~0").replace('/', "~1"));
        }
    });
}

fn kinds_of(schema: &Value) -> impl Iterator<Item = &Value> {
    schema.get(KINDS).and_then(Value::as_array).into_iter().flatten()
}

fn describes(schema: &Value, kind: &Kind) -> bool {
    kinds_of(schema).any(|of| of["kind"] == kind.name && of["group"] == kind.group && of["version"] == kind.version)
}

/// The key that a schema refers to, with the escapes of a JSON pointer undone.
fn target(schema: &Map<String, Value>) -> Option<String> {
    Some(schema.get("$ref")?.as_str()?.strip_prefix(OUR_REFS)?.replace("~1", "/").replace("~0", "~"))
}

fn unwrap_lone_reference(schema: &mut Map<String, Value>) {
    if let Some([Value::Object(only)]) = schema.get("allOf").and_then(Value::as_array).map(Vec::as_slice)
        && only.len() == 1
        && let Some(reference) = only.get("$ref").cloned()
    {
        schema.remove("allOf");
        schema.insert("$ref".to_owned(), reference);
    }
}

fn localise(schema: &mut Map<String, Value>) {
    unwrap_lone_reference(schema);
    if let Some(Value::String(reference)) = schema.get_mut("$ref")
        && let Some(key) = reference.strip_prefix(OPENAPI_REFS)
    {
        *reference = format!("{OUR_REFS}{key}");
    }
}

/// Calls `act` on a schema and on each one within it. Defaults, examples and the names of properties are data, even
/// where they say `$ref`.
fn visit(schema: &mut Value, act: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    act(schema);
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "definitions" | "dependencies", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit(inner, act));
            }
            ("allOf" | "anyOf" | "oneOf" | "items", Value::Array(listed)) => {
                for inner in listed {
                    visit(inner, act);
                }
            }
            ("items" | "additionalItems" | "additionalProperties" | "not", inner) => visit(inner, act),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(schemas: Value, kinds: &[Kind]) -> Definitions {
        Definitions::from_openapi(serde_json::from_value(schemas).unwrap(), kinds).0
    }

    fn file(definitions: Definitions) -> Value {
        json!(definitions.into_schemas())
    }

    fn widget() -> Kind {
        let [group, version, name] = ["toys.dev", "v1", "Widget"].map(str::to_owned);
        Kind { group, version, name, namespaced: true, categories: vec!["toys".to_owned()] }
    }

    #[test]
    fn references_are_rewritten_in_schemas_and_left_alone_in_data() {
        let reference = json!({"$ref": "#/components/schemas/b~1c"});
        let properties = json!({
            "lone": {"allOf": [reference], "description": "kept"},
            "pair": {"allOf": [reference, {"type": "object"}]},
            "$ref": {"type": "object", "default": reference},
            "lost": {"items": {"$ref": "#/components/schemas/nowhere"}},
        });
        let expected = json!({
            "lone": {"$ref": "#/definitions/b~1c", "description": "kept"},
            "pair": {"allOf": [{"$ref": "#/definitions/b~1c"}, {"type": "object"}]},
            "$ref": {"type": "object", "default": reference},
            "lost": {"items": {"x-kubernetes-preserve-unknown-fields": true}},
        });
        assert_eq!(file(group(json!({"a": {"properties": properties}, "b/c": {}}), &[]))["a"]["properties"], expected);
    }

    #[test]
    fn a_kind_that_openapi_does_not_describe_yet_is_reported() {
        let kinds = [widget()];
        assert_eq!(Definitions::from_openapi(BTreeMap::new(), &kinds).1, [&widget()]);
    }

    #[test]
    fn the_group_that_serves_a_kind_wins_and_can_be_taken_out_again() {
        let kind = json!([{"group": "toys.dev", "version": "v1", "kind": "Widget"}]);
        let mut all = group(json!({"Widget": {KINDS: kind}, "Other": {}}), &[]);
        let own = json!({
            "Widget": {KINDS: kind, "items": {"$ref": "#/components/schemas/Part"}},
            "Part": {"not": {"$ref": "#/components/schemas/Part"}},
        });
        all.merge(group(own, &[widget()]));

        let kept = file(all.of_group("toys.dev"));
        assert_eq!(kept.as_object().unwrap().keys().collect::<Vec<_>>(), ["Part", "Widget"]);
        assert_eq!((&kept["Widget"][SCOPE], &kept["Widget"][CATEGORIES]), (&json!("Namespaced"), &json!(["toys"])));
    }
}
