//! The Components that variables name, at any depth.
//!
//! This reads the declarations and not the compiled rules, so that dependencies hold while a Template has a fault.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

use super::source::{Given, Source};
use crate::{
    Path,
    api::{Strings, Variable, VariableType},
    language::ITEM,
    problem::Step,
    syntax,
};

/// One variable or property of a Template.
pub(crate) struct Declaration<'a> {
    pub variable: &'a Variable,
    /// The declaration's path in the Template.
    pub at: Path,
    /// How a template reads its value or its elements, such as `["Variables", "shards", "[]", "db"]`.
    pub route: Vec<String>,
}

impl Declaration<'_> {
    /// Returns the input that holds this variable, which is its route up to the first list item.
    pub fn input(&self) -> Vec<String> {
        self.route.iter().take_while(|step| *step != ITEM).cloned().collect()
    }
}

/// Every variable, each followed by its properties.
pub(crate) fn declarations(variables: &BTreeMap<String, Variable>) -> Vec<Declaration<'_>> {
    fn add<'a>(variables: &'a BTreeMap<String, Variable>, at: &Path, route: &[String], all: &mut Vec<Declaration<'a>>) {
        for (name, variable) in variables {
            let at = at.field(name);
            let mut route = [route, std::slice::from_ref(name)].concat();
            if variable.type_ == VariableType::Array {
                route.push(ITEM.to_owned());
            }
            all.push(Declaration { variable, at: at.clone(), route: route.clone() });
            add(&variable.properties, &at.field("properties"), &route, all);
        }
    }
    let mut all = Vec::new();
    add(variables, &Path::new("spec.variables"), &["Variables".to_owned()], &mut all);
    all
}

/// One value of type `component`.
pub(crate) struct Wire<'a> {
    /// The name of the Component. It is empty where the value names none.
    pub target: &'a str,
    /// The Template that the Component must use.
    pub template: Option<&'a str>,
    /// The value's path in the Component, or the path that it would have if it were set.
    pub at: Path,
    /// The value's path within `.Variables`. It differs from `at` if the Component uses a former name.
    pub place: Path,
}

impl Wire<'_> {
    /// The name of the top-level variable that holds it.
    pub fn variable(&self) -> &str {
        match self.place.steps().first() {
            Some(Step::Field(name)) => name,
            _ => "",
        }
    }

    /// How a template reads it, as in [`Declaration::route`].
    pub fn route(&self) -> Vec<&str> {
        let steps = self.place.steps().iter().map(|step| match step {
            Step::Field(name) => name.as_str(),
            Step::Index(_) => ITEM,
        });
        ["Variables"].into_iter().chain(steps).collect()
    }
}

/// Each value of type `component` that a Component gives, or gets from its Stack or by default.
pub(crate) fn wires<'a>(
    variables: &'a BTreeMap<String, Variable>,
    given: &'a BTreeMap<String, Value>,
    stack: Option<&'a Strings>,
) -> Vec<Wire<'a>> {
    let mut search = Search { stack, found: Vec::new() };
    if variables.values().any(Variable::names_components) {
        search.variables(variables, Given::Variables(given), &Path::new("spec.variables"), &Path::default());
    }
    search.found
}

struct Search<'a> {
    stack: Option<&'a Strings>,
    found: Vec<Wire<'a>>,
}

impl<'a> Search<'a> {
    fn variables(&mut self, variables: &'a BTreeMap<String, Variable>, given: Given<'a>, at: &Path, place: &Path) {
        for (name, variable) in variables.iter().filter(|(_, variable)| variable.names_components()) {
            let place = place.field(name);
            match Source::of(name, variable, given, self.stack) {
                Some(Source::Given { key, value }) => self.value(variable, value, at.field(key), place),
                Some(Source::Default(value)) => self.value(variable, value, at.field(name), place),
                Some(Source::Stack { text, .. }) => self.add(variable, text, at.field(name), place),
                None => {}
            }
        }
    }

    fn value(&mut self, variable: &'a Variable, value: &'a Value, at: Path, place: Path) {
        if variable.type_ != VariableType::Array {
            return self.element(variable, value, at, place);
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.element(variable, item, at.index(index), place.index(index));
        }
    }

    fn element(&mut self, variable: &'a Variable, value: &'a Value, at: Path, place: Path) {
        match value {
            Value::String(target) => self.add(variable, target, at, place),
            Value::Object(fields) => self.variables(&variable.properties, Given::Properties(fields), &at, &place),
            _ => {}
        }
    }

    fn add(&mut self, variable: &'a Variable, target: &'a str, at: Path, place: Path) {
        if variable.element_type() == Some(VariableType::Component) {
            self.found.push(Wire { target, template: variable.template.as_deref(), at, place });
        }
    }
}

/// Returns the strings among a Component's values that could name a Component. It is for callers that do not have the
/// Template.
pub(crate) fn possible_names(given: &BTreeMap<String, Value>) -> BTreeSet<&str> {
    /// The most names to return, which bounds the index that is built from them. Any further name is indexed once the
    /// status records it as a dependency.
    const MOST: usize = 1000;
    let mut names = BTreeSet::new();
    let mut open: VecDeque<&Value> = given.values().collect();
    while let Some(value) = open.pop_front()
        && names.len() < MOST
    {
        match value {
            Value::String(text) if syntax::service_name(text).is_ok() => drop(names.insert(text.as_str())),
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values()),
            _ => {}
        }
    }
    names
}

/// Returns whether the Component sets an input such as `["db", "host"]`, and the path of its field. The path follows
/// the input only as far as variables are declared.
pub(crate) fn field_behind(
    variables: &BTreeMap<String, Variable>,
    given: &BTreeMap<String, Value>,
    input: &[String],
) -> (bool, Path) {
    let mut at = Path::new("spec.variables");
    let mut variables = variables;
    let mut given = Some(Given::Variables(given));
    let mut is_set = false;
    for name in input {
        let Some(variable) = variables.get(name) else { break };
        if let Some(Source::Given { key, value }) = given.and_then(|given| Source::of(name, variable, given, None)) {
            at = at.field(key);
            given = value.as_object().map(Given::Properties);
            is_set = true;
        } else {
            at = at.field(name);
            given = None;
            is_set = false;
        }
        variables = &variable.properties;
    }
    (is_set, at)
}
