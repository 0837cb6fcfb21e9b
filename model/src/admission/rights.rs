//! The RBAC permissions that a Template's `resources` require of its author and of Stackgate.

use std::{collections::BTreeSet, fmt, sync::LazyLock};

use regex::Regex;
use serde_json::{Value, json};

use crate::{
    CompiledTemplate, Path,
    api::TemplateSpec,
    labels,
    template::{rbac, resources::Resource},
};

const MANAGE: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// If a role grants more rights than this, the author is checked only for `escalate`, so that the review stays quick.
const MOST_GRANTED: usize = 256;

/// One verb on one resource, in every namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    pub group: String,
    /// The resource's plural, perhaps with a subresource. If it begins with `/`, it is a non-resource URL.
    pub resource: String,
    /// The object's name. An empty name means every object.
    pub name: String,
    pub verb: String,
}

impl Right {
    fn new(verb: &str, group: &str, resource: &str, name: &str) -> Self {
        Self { group: group.to_owned(), resource: resource.to_owned(), name: name.to_owned(), verb: verb.to_owned() }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if !self.name.is_empty() {
            write!(f, " {:?}", self.name)?;
        }
        Ok(())
    }
}

/// Rights that must all be held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    pub path: Path,
    pub rights: Vec<Right>,
    /// A single right that is accepted in place of all of `rights`.
    pub or: Option<Right>,
    /// What the field would let the holder do, and the fix.
    pub because: &'static str,
}

#[derive(Debug, Default)]
pub struct Rights {
    /// The Template is refused unless its author has these rights.
    pub of_author: Vec<Demand>,
    /// The Template gets a warning unless Stackgate has these rights.
    pub of_stackgate: BTreeSet<Right>,
}

impl Rights {
    pub fn of(compiled: &CompiledTemplate) -> Self {
        let mut rights = Self::default();
        let spec = &compiled.template.spec;
        let resources = compiled.runtime().map_or(&[][..], |runtime| &runtime.resources);
        for (resource, source) in resources.iter().zip(&spec.resources) {
            let kind = resource.schema.kind.resource();
            let right = |verb| Right::new(verb, &kind.group, &kind.plural, "");
            rights.of_author.push(Demand {
                path: resource.at.field("object").field("kind"),
                rights: vec![right("create")],
                or: None,
                because: "Stackgate would make these for you; ask for that right, or have someone who has it apply this",
            });
            // The plural of an unknown kind is only a guess, so it must not end up in a suggested ClusterRole.
            if resource.unknown.is_none() {
                rights.of_stackgate.extend(MANAGE.map(right));
            }
            if kind.group == rbac::GROUP {
                rights.add_grants(spec, resource, &source.object);
            }
        }
        rights
    }

    /// Adds the rights that a role or binding grants. Kubernetes lets nobody grant what they do not hold, so both the
    /// author and Stackgate need them.
    fn add_grants(&mut self, spec: &TemplateSpec, resource: &Resource, object: &Value) {
        let at = resource.at.field("object");
        if !object["rules"].is_null() {
            let granted = granted(spec, &object["rules"]);
            self.of_stackgate.extend(granted.iter().cloned());
            let escalate = Right::new("escalate", rbac::GROUP, &resource.schema.kind.resource().plural, "");
            self.of_author.push(Demand {
                path: at.field("rules"),
                rights: if granted.len() > MOST_GRANTED { vec![escalate.clone()] } else { granted },
                or: Some(escalate),
                because: "this role would grant it; grant only what you hold",
            });
        }
        let role = &object["roleRef"];
        if !role.is_null() && !resource.binds_own_role {
            let mut binds = Vec::new();
            for kind in values(spec, &role["kind"]) {
                let plurals = match kind.as_str() {
                    "Role" => &["roles"][..],
                    "ClusterRole" => &["clusterroles"],
                    _ => &["roles", "clusterroles"],
                };
                for (plural, name) in plurals
                    .iter()
                    .flat_map(|plural| names(spec, &role["name"]).into_iter().map(move |name| (plural, name)))
                {
                    binds.push(Right::new("bind", rbac::GROUP, plural, &name));
                }
            }
            self.of_stackgate.extend(binds.iter().cloned());
            let because =
                "this binding would grant that role; ask for that right, or bind a role that the Template makes";
            self.of_author.push(Demand { path: at.field("roleRef"), rights: binds, or: None, because });
        }
    }
}

/// Returns every right that a role's `rules` may grant, whatever their template strings render to.
fn granted(spec: &TemplateSpec, rules: &Value) -> Vec<Right> {
    let everything = || vec![Right::new("*", "*", "*", "")];
    let Some(rules) = rules.as_array().filter(|rules| rules.iter().all(|rule| !rule.is_string())) else {
        return everything();
    };
    let mut rights = BTreeSet::new();
    for rule in rules {
        let mut names = names(spec, &rule["resourceNames"]);
        if names.is_empty() {
            names.push(String::new());
        }
        for verb in values(spec, &rule["verbs"]) {
            for url in values(spec, &rule["nonResourceURLs"]) {
                rights.insert(Right::new(&verb, "", &format!("/{}", url.trim_start_matches('/')), ""));
            }
            for group in values(spec, &rule["apiGroups"]) {
                for resource in values(spec, &rule["resources"]) {
                    rights.extend(names.iter().map(|name| Right::new(&verb, &group, &resource, name)));
                    if rights.len() > 16 * MOST_GRANTED {
                        return everything();
                    }
                }
            }
        }
    }
    rights.into_iter().collect()
}

/// Returns the values that a string or a list of strings may render to. A template string counts as `*`, unless it only
/// prints a variable that has an `enum`.
fn values(spec: &TemplateSpec, field: &Value) -> Vec<String> {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^\{\{ *(?:toJson +)?\.Variables\.([\w.]+) *(?:\| *toJson *)?\}\}$").ok());
    match field {
        Value::Array(items) => items.iter().flat_map(|item| values(spec, item)).collect(),
        Value::String(text) if text.contains("{{") => {
            let captures = VARIABLE.as_ref().and_then(|pattern| pattern.captures(text));
            let input: Vec<String> = captures.iter().flat_map(|found| found[1].split('.')).map(str::to_owned).collect();
            let declared =
                crate::template::variables::declared_at(&spec.variables, &input).filter(|(_, rest)| rest.is_empty());
            match declared.map(|(variable, _)| &variable.allowed) {
                Some(allowed) if !allowed.is_empty() => allowed.iter().map(|value| value.0.clone()).collect(),
                _ => vec!["*".to_owned()],
            }
        }
        Value::String(text) => vec![text.clone()],
        _ => Vec::new(),
    }
}

/// Like [`values`], for `resourceNames`. RBAC has no wildcard for names, so "any name" becomes the empty name.
fn names(spec: &TemplateSpec, field: &Value) -> Vec<String> {
    values(spec, field).into_iter().map(|name| if name == "*" { String::new() } else { name }).collect()
}

/// The warnings for the rights that Stackgate lacks, with a ClusterRole that grants them.
pub fn advice(template: &str, missing: &BTreeSet<Right>) -> Vec<String> {
    let is_too_wide = |right: &&Right| {
        [&right.verb, &right.group, &right.resource].iter().any(|part| part.contains('*'))
            || ["escalate", "impersonate"].contains(&right.verb.as_str())
            || (right.verb == "bind" && right.name.is_empty())
    };
    let (too_wide, grantable): (Vec<&Right>, Vec<&Right>) = missing.iter().partition(is_too_wide);
    let mut warnings = Vec::new();
    let mut rules = Vec::new();
    for alike in grantable.chunk_by(|a, b| (&a.group, &a.resource, &a.name) == (&b.group, &b.resource, &b.name)) {
        let Right { group, resource, name, .. } = alike[0];
        let verbs: Vec<&String> = alike.iter().map(|right| &right.verb).collect();
        rules.push(match (resource.starts_with('/'), name.is_empty()) {
            (true, _) => json!({"nonResourceURLs": [resource], "verbs": verbs}),
            (false, true) => json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}),
            (false, false) => {
                json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs})
            }
        });
    }
    if !rules.is_empty() {
        let role = json!({
            "apiVersion": format!("{}/v1", rbac::GROUP),
            "kind": "ClusterRole",
            "metadata": {"name": format!("stackgate-for-{template}"), "labels": {labels::AGGREGATE: "true"}},
            "rules": rules,
        });
        warnings
            .push(format!("Stackgate lacks rights that these need, so they will wait; apply this ClusterRole: {role}"));
    }
    if let Some(right) = too_wide.first() {
        warnings.push(format!("Stackgate may not {right}, and should not be allowed to, so it cannot grant that; name each verb and resource"));
    }
    warnings
}
