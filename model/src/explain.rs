//! What `stackgate explain` says of a Template: its inputs, and the smallest Component that it accepts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{Hook, HookTime, Release, ResourceTemplate, TemplateSpec, Variable, VariableType, WorkloadKind};

const PLACEHOLDER: &str = "change-me";
const LONGEST_STARTER_NAME: usize = 40;

/// The inputs under one field of a Component.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    pub inputs: Vec<Input>,
}

#[derive(Debug)]
pub struct Input {
    pub name: String,
    /// What applies if the Component does not set the input, such as `default 2` or `required`.
    pub default: String,
    pub remark: String,
}

impl Input {
    fn new(name: &str, default: &str, remark: &str) -> Self {
        Self { name: name.to_owned(), default: default.to_owned(), remark: remark.to_owned() }
    }
}

/// Sums up a Template in one line, such as `Template postgres: role Resource, version 17.2`.
pub fn headline(name: &str, spec: &TemplateSpec) -> String {
    let kind = spec.runtime.as_ref().map(|runtime| runtime.kind).filter(|kind| *kind != WorkloadKind::Deployment);
    let facts = [
        kind.map(|kind| format!("kind {kind:?}")),
        (spec.is_for_components() && spec.runtime.is_none()).then(|| "no pods".to_owned()),
        spec.is_for_components().then(|| format!("role {:?}", spec.role)),
        spec.category.as_ref().map(|category| format!("category {category}")),
        spec.version.as_ref().map(|version| format!("version {version}")),
        spec.namespace_selector.as_ref().map(|selector| format!("for namespaces with {selector}")),
    ];
    joined([Some(format!("Template {name}")), Some(joined(facts, ", "))], ": ")
}

/// Lists a Template's inputs. No section is empty, and none holds a default of secret config.
pub fn sections(spec: &TemplateSpec) -> Vec<Section> {
    let exposures = spec.runtime.iter().flat_map(|runtime| &runtime.expose);
    let exposures = exposures.map(|way| Input::new(&format!("{way:?}"), "", ""));
    let all = [
        ("spec.variables", variables("", &spec.variables)),
        ("spec.config", config(spec)),
        ("spec.storage.<name>.size", storage(spec)),
        ("spec.keys.<name>.secretRef, in place of a generated key", keys(spec)),
        ("spec.serviceType and spec.ingress may ask for", exposures.collect()),
        ("It inherits config, keys and version from the Component in", inherited(spec)),
        ("It runs on a schedule", schedule(spec)),
        ("When its pod or config changes, it runs the hooks", spec.hooks.iter().map(hook).collect()),
        ("It makes the resources", spec.resources.iter().map(resource).collect()),
        (
            "Others can read its outputs",
            spec.outputs.iter().map(|(name, value)| Input::new(name, "", &value.0)).collect(),
        ),
        (
            "It is not for Components. It attaches monitors to HelmReleases with",
            spec.release.iter().flat_map(release).collect(),
        ),
    ];
    let sections = all.into_iter().map(|(title, inputs)| Section { title, inputs });
    sections.filter(|section| !section.inputs.is_empty()).collect()
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

/// Lists each variable and then its properties, as `db.host` or `shards[].name`.
fn variables(prefix: &str, declared: &BTreeMap<String, Variable>) -> Vec<Input> {
    let mut inputs = Vec::new();
    for (name, declared) in declared {
        let name = format!("{prefix}{name}");
        let separator = if declared.type_ == VariableType::Array { "[]." } else { "." };
        inputs.push(variable(&name, declared));
        inputs.extend(variables(&format!("{name}{separator}"), &declared.properties));
    }
    inputs
}

fn variable(name: &str, variable: &Variable) -> Input {
    let allowed = joined(variable.allowed.iter().map(|value| Some(value.0.clone())), " | ");
    let rules = [
        Some(match variable.element_type() {
            Some(element) if variable.type_ == VariableType::Array => format!("array of {element}"),
            _ => variable.type_.to_string(),
        }),
        variable.template.as_ref().map(|template| format!("of Template {template}")),
        (!allowed.is_empty()).then(|| format!("one of {allowed}")),
        variable.pattern.as_ref().map(|pattern| format!("matches {pattern}")),
        variable.minimum.as_ref().map(|least| format!("at least {}", least.0)),
        variable.maximum.as_ref().map(|most| format!("at most {}", most.0)),
        variable.immutable.then(|| "immutable".to_owned()),
        (!variable.formerly.is_empty()).then(|| format!("formerly {}", variable.formerly.join(" and "))),
    ];
    let default = [
        variable.from_stack.as_ref().map(|name| format!("from the Stack's {name}")),
        variable.default.as_ref().map(|value| format!("default {value}")),
        variable.is_required().then(|| "required".to_owned()),
    ];
    let deprecation =
        variable.deprecation().map(|advice| joined(["Deprecated", advice].map(|part| Some(part.to_owned())), ": "));
    let remark = joined([Some(joined(rules, ", ")), deprecation, variable.description.clone()], ". ");
    Input::new(name, &joined(default, ", or "), &remark)
}

fn config(spec: &TemplateSpec) -> Vec<Input> {
    let Some(config) = &spec.config else { return Vec::new() };
    let default = |value: &str| if config.secret { "secret".to_owned() } else { format!("default {}", json!(value)) };
    let known = config.defaults.iter().map(|(key, value)| Input::new(key, &default(value), ""));
    known
        .chain(
            config
                .additional_keys
                .iter()
                .map(|pattern| Input::new("<other keys>", "", &format!("that match {pattern}"))),
        )
        .collect()
}

fn storage(spec: &TemplateSpec) -> Vec<Input> {
    let inputs = spec.storage.iter().map(|volume| {
        let size = volume.size.as_ref().map_or_else(|| "required".to_owned(), |size| format!("default {}", size.0));
        let fate = if volume.retain { "outlives the Component" } else { "deleted with the Component" };
        let place = volume.mount_path.as_ref().map(|path| format!("at {path}"));
        Input::new(&volume.name, &size, &joined([place, Some(fate.to_owned())], ", "))
    });
    inputs.collect()
}

fn keys(spec: &TemplateSpec) -> Vec<Input> {
    let inputs = spec.keys.iter().map(|key| {
        let env = key.env.as_ref().map(|env| format!("in ${env}"));
        Input::new(&key.name, &format!("key {}", key.entry()), &env.unwrap_or_default())
    });
    inputs.collect()
}

fn inherited(spec: &TemplateSpec) -> Vec<Input> {
    let variable = spec.runtime.iter().flat_map(|runtime| &runtime.inherit);
    variable.map(|name| Input::new(&format!("spec.variables.{name}"), "", "")).collect()
}

fn schedule(spec: &TemplateSpec) -> Vec<Input> {
    let Some(runtime) = &spec.runtime else { return Vec::new() };
    let fields = [("schedule", &runtime.schedule), ("time zone", &runtime.time_zone)];
    fields.into_iter().filter_map(|(what, value)| Some(Input::new(what, "", value.as_ref()?))).collect()
}

fn hook(hook: &Hook) -> Input {
    let when = match hook.when {
        HookTime::BeforeRollout => "before the rollout",
        HookTime::AfterRollout => "after the rollout",
    };
    let condition = hook.condition.as_ref().map(|condition| format!("if {}", condition.0));
    let reversible = hook.reversible.then(|| "reversible".to_owned());
    Input::new(&hook.name, when, &joined([condition, reversible], ", "))
}

fn resource(resource: &ResourceTemplate) -> Input {
    let remarks = [
        resource.condition.as_ref().map(|condition| format!("if {}", condition.0)),
        resource.for_each.as_ref().map(|list| format!("for each of {list}")),
        (!resource.after.is_empty()).then(|| format!("after {}", resource.after.join(", "))),
        resource.create_only.then(|| "never updated".to_owned()),
        (resource.retain == Some(true)).then(|| "outlives the Component".to_owned()),
    ];
    Input::new(&resource.name, resource.object["kind"].as_str().unwrap_or_default(), &joined(remarks, ", "))
}

fn release(release: &Release) -> Vec<Input> {
    let excluded = Some(release.exclude_prefixes.join(", ")).filter(|names| !names.is_empty());
    let rules = [
        ("chart", release.chart.clone()),
        ("name prefix", release.prefix.clone()),
        ("labels", release.selector.as_ref().map(ToString::to_string)),
        ("but no name prefix", excluded),
    ];
    rules.into_iter().filter_map(|(what, value)| Some(Input::new(what, "", &value?))).collect()
}

/// A Component that sets what its Template requires, and no more.
#[derive(Debug)]
pub struct Starter<'a> {
    pub name: String,
    /// A placeholder, if the Template reads `.Version` and has none of its own.
    pub version: Option<&'static str>,
    pub variables: Vec<RequiredVariable<'a>>,
    /// The names of the volumes that have no default size.
    pub unsized_volumes: Vec<&'a str>,
}

#[derive(Debug)]
pub struct RequiredVariable<'a> {
    pub name: &'a str,
    pub value: Value,
    /// The pattern that the user's own value must match. The example may not.
    pub pattern: Option<&'a str>,
}

impl<'a> Starter<'a> {
    /// Returns `None` for a Template that is not for Components.
    pub fn of(template: &str, spec: &'a TemplateSpec) -> Option<Self> {
        if !spec.is_for_components() {
            return None;
        }
        let runtime = spec.runtime_or_empty();
        let mut name = format!("my-{}", template.replace('.', "-"));
        if name.len() > LONGEST_STARTER_NAME {
            "my-component".clone_into(&mut name);
        }
        let has_version = spec.version.is_some() || runtime.inherit.is_some();
        let needs_version = !has_version
            && json!([runtime, spec.resources, spec.outputs, spec.config, spec.hooks, spec.helpers])
                .to_string()
                .contains(".Version");
        let required = spec.variables.iter().filter(|(_, variable)| variable.is_required());
        let variables = required.map(|(name, variable)| RequiredVariable {
            name,
            value: example(variable),
            pattern: variable.pattern.as_deref(),
        });
        let unsized_volumes = spec.storage.iter().filter(|volume| volume.size.is_none());
        Some(Self {
            name,
            version: needs_version.then_some(PLACEHOLDER),
            variables: variables.collect(),
            unsized_volumes: unsized_volumes.map(|volume| volume.name.as_str()).collect(),
        })
    }
}

/// A value that keeps to the variable's type, choices and bounds. A pattern is left to the user.
fn example(variable: &Variable) -> Value {
    let hint = variable.allowed.first().or(variable.minimum.as_ref()).or(variable.maximum.as_ref());
    let hint = |otherwise: &'static str| hint.map_or(otherwise, |hint| hint.0.as_str());
    let typed = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| json!(text));
    match variable.type_ {
        VariableType::String | VariableType::Component => json!(hint(PLACEHOLDER)),
        VariableType::Quantity => json!(hint("1")),
        VariableType::Integer | VariableType::Number => typed(hint("1")),
        VariableType::Boolean => typed(hint("false")),
        VariableType::Array => json!([]),
        VariableType::Object => {
            let required = variable.properties.iter().filter(|(_, property)| property.is_required());
            required.map(|(name, property)| (name.clone(), example(property))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNTIME: &str = "runtime: {pod: {containers: [{name: a, image: 'a:{{ .Version }}'}]}}";

    fn spec(fields: &str) -> TemplateSpec {
        let json: Value = serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap();
        serde_json::from_str(&json.to_string()).unwrap()
    }

    #[test]
    fn the_starter_sets_only_what_is_required_and_keeps_to_the_rules() {
        let spec = spec(&format!(
            "{RUNTIME}, storage: [{{name: data}}, {{name: logs, size: 1Gi}}], \
             variables: {{mode: {{enum: [fast]}}, size: {{type: integer, minimum: 3}}, tag: {{default: a}}}}"
        ));
        let starter = Starter::of("web.v2", &spec).unwrap();
        assert_eq!(starter.name, "my-web-v2");
        assert_eq!(starter.version, Some(PLACEHOLDER));
        assert_eq!(starter.unsized_volumes, ["data"]);
        let values: Value = starter.variables.into_iter().map(|variable| (variable.name, variable.value)).collect();
        assert_eq!(values, json!({"mode": "fast", "size": 3}));
    }

    #[test]
    fn the_kind_the_schedule_the_hooks_and_what_is_inherited_are_told() {
        let spec = spec(
            "variables: {app: {type: component}}, hooks: [{name: seed, when: BeforeRollout, reversible: true}], \
             runtime: {kind: CronJob, schedule: '@daily', inherit: app, pod: {containers: [{image: 'a:{{ .Version }}'}]}}",
        );
        assert_eq!(headline("task", &spec), "Template task: kind CronJob, role Module");
        let inputs = sections(&spec).into_iter().skip(1).flat_map(|section| section.inputs);
        let lines: Vec<_> = inputs.map(|input| [input.name, input.default, input.remark].join("|")).collect();
        assert_eq!(lines, ["spec.variables.app||", "schedule||@daily", "seed|before the rollout|reversible"]);
        assert_eq!(Starter::of("task", &spec).unwrap().version, None);
    }

    #[test]
    fn properties_are_listed_under_their_variable_and_the_starter_sets_the_required_ones() {
        let spec = spec(&format!(
            "{RUNTIME}, variables: {{db: {{type: object, properties: {{host: {{formerly: [server]}}, tls: {{default: 'off'}}}}}}, \
             zone: {{fromStack: region, deprecated: use db}}}}"
        ));
        let inputs = sections(&spec).into_iter().flat_map(|section| section.inputs);
        let lines: Vec<_> = inputs.map(|input| [input.name, input.default, input.remark].join("|")).collect();
        let expected = [
            "db|required|object",
            "db.host|required|string, formerly server",
            r#"db.tls|default "off"|string"#,
            "zone|from the Stack's region|string. Deprecated: use db",
        ];
        assert_eq!(lines, expected);
        let starter = Starter::of("web", &spec).unwrap();
        let values: Value = starter.variables.into_iter().map(|variable| (variable.name, variable.value)).collect();
        assert_eq!(values, json!({"db": {"host": PLACEHOLDER}}));
    }

    #[test]
    fn a_default_of_secret_config_is_not_shown() {
        let sections = sections(&spec(&format!("{RUNTIME}, config: {{secret: true, defaults: {{token: hunter2}}}}")));
        assert_eq!(sections.len(), 1);
        assert_eq!(sections[0].inputs[0].default, "secret");
    }

    #[test]
    fn a_release_template_lists_what_it_matches_and_has_no_starter() {
        let spec = spec("release: {chart: ledger}");
        assert_eq!(headline("ledger", &spec), "Template ledger");
        assert_eq!(sections(&spec)[0].inputs[0].remark, "ledger");
        assert!(Starter::of("ledger", &spec).is_none());
    }
}
