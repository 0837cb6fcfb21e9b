//! Keeping secret values out of a diff: the entries of Secrets, and the inputs that those are made from.

use std::collections::BTreeSet;

use serde_json::Value;

use super::FieldChange;
use crate::{
    CachedObject, CompiledTemplate, Id, Observed, Path, ResolvedComponent,
    api::{Stack, Variable, VariableType},
    resolved::MOST_INHERITED,
};

const HIDDEN: &str = "***";

/// A shorter value is hidden only where it is a whole value, since it would be found in many words by chance.
const SHORTEST_PART: usize = 6;

/// Values that feed a Secret. They are hidden wherever else a Template puts them too.
#[derive(Debug, Default)]
pub struct SecretValues(BTreeSet<String>);

impl SecretValues {
    /// Adds the secret values of a Component or a Template.
    pub(super) fn add_those_of(&mut self, id: &Id, observed: &dyn Observed) {
        if let Some(CachedObject::Template(compiled)) = observed.get(id) {
            let resources = compiled.template.spec.resources.iter().filter(|resource| is_secret(&resource.object));
            for resource in resources {
                self.add_literals(&resource.object["data"]);
                self.add_literals(&resource.object["stringData"]);
            }
        }
        // An inherited value is secret if it is secret in the Component that it comes from.
        let mut next = observed.component(id);
        for _ in 0..=MOST_INHERITED {
            let Some(component) = next else { break };
            let resolved = ResolvedComponent::new(&component, observed);
            self.add_inputs(&resolved);
            next = resolved.parent().and_then(|name| resolved.sibling(name));
        }
    }

    fn add_inputs(&mut self, resolved: &ResolvedComponent<'_>) {
        let Some(compiled) = &resolved.template else { return };
        let places = secret_places(compiled);
        for (_, input) in compiled.reads.iter().filter(|(at, _)| places.iter().any(|place| at.starts_with(place))) {
            let steps: Vec<&str> = input.iter().map(String::as_str).collect();
            if let [] | ["Variables", ..] = steps[..] {
                self.add_variables(resolved, compiled, steps.get(1).copied());
            }
            if let ([] | ["Stack"] | ["Stack", "Variables", ..], Some(stack)) = (&steps[..], &resolved.stack) {
                let read = stack.spec.variables.iter().filter(|(name, _)| steps.get(2).is_none_or(|only| only == name));
                self.0.extend(read.map(|(_, value)| value.clone()));
            }
        }
        self.0.remove("");
    }

    /// Adds the value of one variable, or of all, wherever it comes from.
    fn add_variables(&mut self, resolved: &ResolvedComponent<'_>, compiled: &CompiledTemplate, only: Option<&str>) {
        for (name, declared) in &compiled.template.spec.variables {
            // The name of a Component is no secret.
            if only.is_some_and(|only| only != name) || declared.element_type() == Some(VariableType::Component) {
                continue;
            }
            for name in declared.formerly.iter().chain([name]) {
                self.add_literals(resolved.component.spec.variables.get(name).unwrap_or(&Value::Null));
            }
            self.add_fallbacks(declared, resolved.stack.as_deref());
        }
    }

    /// Adds the default and Stack values of a variable and of its properties.
    fn add_fallbacks(&mut self, declared: &Variable, stack: Option<&Stack>) {
        self.add_literals(declared.default.as_ref().unwrap_or(&Value::Null));
        if let Some((stack, key)) = stack.zip(declared.from_stack.as_ref())
            && let Some(text) = stack.spec.variables.get(key)
        {
            self.0.insert(text.clone());
            // A Stack gives a list or an object as YAML.
            self.add_literals(&serde_saphyr::from_str(text).unwrap_or_default());
        }
        for property in declared.properties.values() {
            self.add_fallbacks(property, stack);
        }
    }

    fn add_literals(&mut self, value: &Value) {
        match value {
            Value::String(text) if !text.is_empty() => drop(self.0.insert(text.clone())),
            Value::Array(items) => items.iter().for_each(|item| self.add_literals(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_literals(field)),
            _ => {}
        }
    }

    /// The text with each of these values masked, also where it is quoted or stands a line at a time.
    pub fn hide(&self, text: &str) -> String {
        let mut parts: Vec<&str> = self.0.iter().flat_map(|secret| secret.lines()).map(str::trim).collect();
        // Longer values are masked first, since one value may be a prefix of another.
        parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        let mut text = text.to_owned();
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            text = text.replace(&format!("{part:?}"), &format!("{HIDDEN:?}"));
            if part.len() >= SHORTEST_PART {
                text = text.replace(part, HIDDEN);
            }
        }
        text
    }

    pub(super) fn hide_in_field(&self, field: &mut FieldChange) {
        if self.0.is_empty() {
            return;
        }
        field.path = self.hide(&field.path);
        for value in [&mut field.before, &mut field.after] {
            replace_strings(value, &|text| if self.0.contains(text) { HIDDEN.to_owned() } else { self.hide(text) });
        }
    }
}

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// The fields of a Template whose results go into a Secret.
fn secret_places(compiled: &CompiledTemplate) -> Vec<Path> {
    let spec = &compiled.template.spec;
    let mut places = Vec::new();
    if spec.config.as_ref().is_some_and(|config| config.secret) {
        places.push(Path::new("spec.config"));
    }
    for (index, _) in spec.resources.iter().enumerate().filter(|(_, resource)| is_secret(&resource.object)) {
        let resource = Path::new("spec.resources").index(index);
        places.extend(["forEach", "object.data", "object.stringData"].map(|field| resource.join(&Path::new(field))));
    }
    places
}

/// Masks every value but those of labels. Annotations go too, since tools copy a whole Secret into one.
pub(super) fn hide_entries(fields: &mut [FieldChange]) {
    let is_public = |path: &str| path == "type" || path.starts_with("metadata.labels");
    for field in fields.iter_mut().filter(|field| !is_public(&field.path)) {
        replace_strings(&mut field.before, &|_| HIDDEN.to_owned());
        replace_strings(&mut field.after, &|_| HIDDEN.to_owned());
    }
}

pub(super) fn replace_strings(value: &mut Value, replace: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = replace(text),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_strings(item, replace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_strings(field, replace)),
        _ => {}
    }
}
