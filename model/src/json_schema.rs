//! One JSON Schema of Stackgate's kinds for editors, in which a Component's inputs are those of its Template.
//!
//! It is draft 7, which editors know best. It takes whatever admission takes, and finds the mistakes that a schema can.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::api::{self, API_VERSION, Scalar, Stored, Template, TemplateSpec, Variable, VariableType};

const QUANTITY: &str = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";
const COMPONENT_NAME: &str = "^([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?$";
/// Where a Template's schema describes a variable.
const VARIABLE: &str = "/properties/spec/properties/variables/additionalProperties";

/// Builds the schema. It accepts objects of other API groups, so it can be used for files that mix them with ours.
pub fn for_editors(templates: &[&Template]) -> Value {
    let mut definitions = kinds();
    if let Some(variable) = definitions.get_mut("Template").and_then(|template| template.pointer_mut(VARIABLE)) {
        // Unlike a CRD, a JSON Schema can refer to itself.
        let nested = json!({"$ref": format!("#/definitions/Template{VARIABLE}")});
        variable["properties"]["properties"]["additionalProperties"] = nested;
    }
    if let Some(component) = definitions.get_mut("Component") {
        add_templates(&mut component["properties"]["spec"], templates);
    }
    let has = |fields: Value, required: &[&str]| json!({"type": "object", "properties": fields, "required": required});
    let mut rules = vec![json!({
        "if": has(json!({"apiVersion": {"const": API_VERSION}}), &["apiVersion"]),
        "then": has(json!({"kind": {"enum": definitions.keys().collect::<Vec<_>>()}}), &["kind"]),
    })];
    for kind in definitions.keys() {
        rules.push(json!({
            "if": has(json!({"apiVersion": {"const": API_VERSION}, "kind": {"const": kind}}), &["apiVersion", "kind"]),
            "then": {"$ref": format!("#/definitions/{kind}")},
        }));
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Stackgate",
        "properties": {"apiVersion": {"examples": [API_VERSION]}},
        "allOf": rules,
        "definitions": definitions,
    })
}

fn kinds() -> Map<String, Value> {
    let mut kinds = Map::new();
    for crd in api::crds() {
        let Some(version) = crd.spec.versions.into_iter().next() else { continue };
        let mut schema = json!(version.schema.and_then(|schema| schema.open_api_v3_schema));
        convert(&mut schema);
        let strings = json!({"type": ["object", "null"], "additionalProperties": {"type": "string"}});
        let metadata = json!({"name": {"type": "string"}, "namespace": {"type": "string"}, "labels": strings, "annotations": strings});
        schema["properties"]["apiVersion"] = json!({"type": "string"});
        schema["properties"]["kind"] = json!({"type": "string"});
        schema["properties"]["metadata"] = json!({"type": "object", "properties": metadata});
        // An exported object has a status, so it is allowed, but editors should not suggest it.
        schema["properties"]["status"] = json!({"doNotSuggest": true});
        kinds.insert(crd.spec.names.kind, schema);
    }
    kinds
}

/// Turns a CRD's schema into a JSON Schema that means the same.
fn convert(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.insert("type".to_owned(), json!(["integer", "string"]));
    }
    if keywords.contains_key("properties") && !keywords.contains_key("x-kubernetes-preserve-unknown-fields") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    keywords.retain(|name, _| !name.starts_with("x-kubernetes-") && !["nullable", "format"].contains(&name.as_str()));

    let required = keywords.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (name, field) in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        convert(field);
        if !required.contains(&json!(name)) {
            allow_null(field);
        }
    }
    for part in ["items", "additionalProperties"] {
        if let Some(part) = keywords.get_mut(part) {
            convert(part);
        }
    }
}

/// Makes a schema accept null, which Kubernetes treats like an omitted field.
fn allow_null(schema: &mut Value) {
    match schema.get_mut("type") {
        Some(Value::Array(types)) => types.push("null".into()),
        Some(single) => *single = json!([single, "null"]),
        None => {}
    }
    if let Some(Value::Array(allowed)) = schema.get_mut("enum")
        && !allowed.contains(&Value::Null)
    {
        allowed.push(Value::Null);
    }
}

/// Adds each Template's inputs to the Component schema. Other Templates may be applied later, so any other name passes
/// with any inputs.
fn add_templates(component: &mut Value, templates: &[&Template]) {
    let mut names = Vec::new();
    let mut rules = Vec::new();
    for template in templates.iter().filter(|template| template.spec.is_for_components()) {
        names.push(template.name());
        // A pinned revision may have other inputs.
        let uses_it = json!({
            "properties": {"template": {"const": template.name()}, "templateRevision": {"type": "null"}},
            "required": ["template"],
        });
        rules.push(json!({"if": uses_it, "then": inputs(&template.spec)}));
    }
    if !rules.is_empty() {
        component["properties"]["template"]["examples"] = names.into();
        component["allOf"] = rules.into();
    }
}

fn inputs(spec: &TemplateSpec) -> Value {
    let only = |names: Vec<&String>| {
        let fields: Map<String, Value> = names.into_iter().map(|name| (name.clone(), json!({}))).collect();
        json!({"properties": fields, "additionalProperties": false})
    };
    let mut schema = json!({"properties": {
        "variables": variables(&spec.variables),
        "config": config(spec),
        "storage": only(spec.storage.iter().map(|volume| &volume.name).collect()),
        "keys": only(spec.keys.iter().map(|key| &key.name).collect()),
    }});
    if spec.variables.values().any(Variable::is_required) {
        schema["required"] = json!(["variables"]);
        schema["properties"]["variables"]["type"] = "object".into();
    }
    schema
}

fn config(spec: &TemplateSpec) -> Value {
    // The keys that it inherits are those of another Component's Template.
    let inherits = spec.runtime.as_ref().is_some_and(|runtime| runtime.inherit.is_some());
    let mut schema = json!({"properties": {}, "additionalProperties": inherits});
    let Some(config) = &spec.config else { return schema };
    for (key, default) in &config.defaults {
        let mut field = json!({"type": "string"});
        if !config.secret {
            field["description"] = format!("The default is {}.", json!(default)).into();
        }
        schema["properties"][key] = field;
    }
    match &config.additional_keys {
        Some(pattern) if is_portable(pattern) => schema["patternProperties"] = json!({pattern: {}}),
        Some(_) => schema["additionalProperties"] = true.into(),
        None => {}
    }
    schema
}

/// The schema of a Component's variables, or of an object's properties.
fn variables(declared: &BTreeMap<String, Variable>) -> Value {
    let mut fields = Map::new();
    let mut required = Vec::new();
    let mut required_by_any_name = Vec::new();
    for (name, variable) in declared {
        let schema = of_variable(variable);
        for former in &variable.formerly {
            let mut schema = schema.clone();
            deprecate(&mut schema, &format!("It is now called {name:?}."));
            fields.insert(former.clone(), schema);
        }
        fields.insert(name.clone(), schema);
        if variable.is_required() && variable.formerly.is_empty() {
            required.push(name);
        } else if variable.is_required() {
            let names = [name].into_iter().chain(&variable.formerly);
            let alternatives: Vec<Value> = names.map(|name| json!({"required": [name]})).collect();
            required_by_any_name.push(json!({"anyOf": alternatives}));
        }
    }
    let mut schema = json!({"properties": fields, "required": required, "additionalProperties": false});
    if !required_by_any_name.is_empty() {
        schema["allOf"] = required_by_any_name.into();
    }
    schema
}

fn of_variable(variable: &Variable) -> Value {
    let mut schema = variable.element_type().map_or_else(|| json!({}), |type_| of_element(variable, type_));
    if variable.type_ == VariableType::Array {
        schema = json!({"type": "array", "items": schema});
    }
    let remarks = [
        variable.description.as_ref().map(|text| text.trim().to_owned()),
        variable.template.as_ref().map(|template| format!("Names a Component of the Template {template:?}.")),
        variable.from_stack.as_ref().map(|name| format!("Unset, it is the Stack's variable {name:?}.")),
        variable.immutable.then(|| "It cannot change once it is set.".to_owned()),
    ];
    let description = remarks.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
    if !description.is_empty() {
        schema["description"] = description.into();
    }
    if let Some(default) = &variable.default {
        schema["default"] = default.clone();
    }
    if let Some(advice) = variable.deprecation() {
        deprecate(&mut schema, if advice.is_empty() { "It is deprecated; remove it." } else { advice });
    }
    if !variable.is_required() {
        allow_null(&mut schema);
    }
    schema
}

/// Marks a field as deprecated. Editors read `deprecationMessage`, and later drafts define `deprecated`.
fn deprecate(schema: &mut Value, message: &str) {
    schema["deprecated"] = true.into();
    schema["deprecationMessage"] = message.into();
}

/// The schema of a single value, or of one element of a list. A number or boolean may be given as a string.
fn of_element(variable: &Variable, type_: VariableType) -> Value {
    let mut schema = match type_ {
        VariableType::String => json!({"type": "string"}),
        VariableType::Component => json!({"type": "string", "pattern": COMPONENT_NAME}),
        VariableType::Integer => json!({"type": ["integer", "string"], "pattern": "^[+-]?[0-9]+$"}),
        VariableType::Number => {
            json!({"type": ["number", "string"], "pattern": r"^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"})
        }
        VariableType::Boolean => json!({"type": ["boolean", "string"], "pattern": "^(true|false)$"}),
        VariableType::Quantity => json!({"type": ["string", "number"], "pattern": QUANTITY}),
        VariableType::Array => json!({"type": "array"}),
        VariableType::Object if variable.properties.is_empty() => json!({"type": "object"}),
        VariableType::Object => {
            let mut schema = variables(&variable.properties);
            schema["type"] = "object".into();
            schema
        }
    };
    let is_text = matches!(type_, VariableType::String | VariableType::Component);
    if type_ == VariableType::String
        && let Some(pattern) = variable.pattern.as_deref().filter(|pattern| is_portable(pattern))
    {
        schema["pattern"] = pattern.into();
    } else if !is_text && schema.get("pattern").is_some() {
        schema["patternErrorMessage"] = format!("Use a value of type {type_}.").into();
    }
    for (keyword, bound) in [("minimum", &variable.minimum), ("maximum", &variable.maximum)] {
        if let Some(number) = bound.as_ref().and_then(literal).filter(Value::is_number) {
            schema[keyword] = number;
        }
    }
    if !variable.allowed.is_empty() {
        let mut allowed = Vec::new();
        if !is_text {
            allowed.extend(variable.allowed.iter().filter_map(literal));
        }
        allowed.extend(variable.allowed.iter().map(|value| json!(value.0)));
        schema["enum"] = allowed.into();
    }
    schema
}

/// The number or boolean that a scalar spells.
fn literal(scalar: &Scalar) -> Option<Value> {
    serde_json::from_str(&scalar.0).ok().filter(|value: &Value| value.is_number() || value.is_boolean())
}

/// Whether an RE2 expression means the same in JavaScript. One that does not could make an editor drop the whole schema.
fn is_portable(pattern: &str) -> bool {
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character == '\\' && !characters.next().is_some_and(|next| r"dDwWsSbBnrt.\/^$*+?()[]{}|".contains(next)) {
            return false;
        }
    }
    !pattern.replace("(?:", "(").contains("(?") && ["[:", "&&"].iter().all(|syntax| !pattern.contains(syntax))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_patterns_that_javascript_reads_alike_are_passed_on() {
        for pattern in [r"^[a-z_]+$", r"^(?:a|b)\.\d{2}$", r"\\z"] {
            assert!(is_portable(pattern), "{pattern}");
        }
        for pattern in ["(?i)abc", "[[:alpha:]]", r"abc\z", r"\pL", "(?P<name>a)"] {
            assert!(!is_portable(pattern), "{pattern}");
        }
    }
}
