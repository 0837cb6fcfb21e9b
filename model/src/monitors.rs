//! `monitors[]`: the one renderer of WorkloadMonitors, for Components and HelmReleases alike.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    Cause, Path, Problem, Problems,
    api::{self, Operator, Selector, Stored, Strings, WorkloadMonitor, WorkloadMonitorSpec},
    field::{self, Compiler, Field, Fields, Renderer},
    language::Shape,
    syntax,
};

const MOST_MONITORS: usize = 500;

const NULL_NAME: &str = "gives null, but cannot be left out; use `condition` to leave out the monitor";
const NULL_SELECTOR: &str = "gives null, and the rest of the selector would take every pod; add a label that is always there, or use `condition`";
const GO_STYLE: &str = "prints a list or map as Go does, which is not YAML; pass the value to toJson";
const NO_COLLECTION: &str = "must give a YAML or JSON list or map; pass the value to toJson";

/// The failures whose messages never hold a value.
pub(crate) const FIXED_MESSAGES: [&str; 4] = [NULL_NAME, NULL_SELECTOR, GO_STYLE, NO_COLLECTION];

#[derive(Debug)]
pub struct Monitors(Vec<Monitor>);

#[derive(Debug)]
struct Monitor {
    for_each: Option<Field<Entries>>,
    condition: Option<Field<bool>>,
    name: Field<String>,
    selector: Option<(Fields, Vec<api::Requirement>)>,
    labels: Fields,
    replicas: Option<Field<i32>>,
    min_replicas: Option<Field<i32>>,
    kind: Option<FreeText>,
    type_: Option<FreeText>,
}

/// A monitor's `kind` or `type`.
#[derive(Debug)]
enum FreeText {
    Plain(String),
    Template(Field<String>),
    /// Text that is not a valid template. Admission refuses it, but a stored Template that has it must keep working, so
    /// it is copied literally.
    Malformed {
        source: String,
        problem: Problem,
    },
}

/// Whether a render respects each monitor's `condition`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Conditions {
    Respect,
    Ignore,
}

/// A monitor without its owner's labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub labels: Strings,
    pub spec: WorkloadMonitorSpec,
}

impl Monitors {
    /// Compiles the monitors. `own_pods` says that they can default to a Component's pods. If not, each
    /// needs a selector.
    pub fn compile(monitors: &[api::Monitor], own_pods: bool, compiler: &mut Compiler) -> Self {
        let at = Path::new("spec.monitors");
        let compile = |(index, monitor)| Monitor::compile(monitor, &at.index(index), own_pods, compiler);
        let compiled: Vec<Monitor> = monitors.iter().enumerate().map(compile).collect();
        let mut always = std::collections::BTreeSet::new();
        for (monitor, source) in compiled.iter().zip(monitors) {
            if monitor.condition.is_none() && monitor.for_each.is_none() && !always.insert(source.name.trim()) {
                compiler.problems.invalid(&monitor.name.path, "another monitor has this name; give each its own");
            }
        }
        Self(compiled)
    }

    /// The monitors by name. They are incomplete, and must not be applied, if the renderer has failures afterwards.
    pub fn render(
        &self,
        own_pods: &Strings,
        version: Option<&str>,
        renderer: &mut Renderer,
    ) -> BTreeMap<String, Rendered> {
        self.render_with(Conditions::Respect, own_pods, version, renderer)
    }

    /// Renders every monitor as if its `condition` were true, and goes on after an entry has failed.
    pub(crate) fn render_unconditionally(&self, renderer: &mut Renderer) -> BTreeMap<String, Rendered> {
        self.render_with(Conditions::Ignore, &Strings::new(), None, renderer)
    }

    /// The mistakes that admission refuses, although a stored Template that has them keeps working.
    pub(crate) fn malformed(&self) -> impl Iterator<Item = &Problem> {
        let texts = self.0.iter().flat_map(|monitor| [&monitor.kind, &monitor.type_]);
        texts.filter_map(|text| match text {
            Some(FreeText::Malformed { problem, .. }) => Some(problem),
            _ => None,
        })
    }

    fn render_with(
        &self,
        conditions: Conditions,
        own_pods: &Strings,
        version: Option<&str>,
        renderer: &mut Renderer,
    ) -> BTreeMap<String, Rendered> {
        let mut all = BTreeMap::new();
        let outer = renderer.scope.clone();
        for monitor in &self.0 {
            let failures = renderer.failures.len();
            let items = match &monitor.for_each {
                Some(list) => entries(list, renderer).into_iter().map(Some).collect(),
                None => vec![None],
            };
            for item in items {
                if let Some((key, item)) = &item {
                    renderer.scope = outer.with("Key", key).with("Item", item);
                }
                let wanted = monitor.is_enabled(renderer) || conditions == Conditions::Ignore;
                if wanted && let Some((name, rendered)) = monitor.render(own_pods, version, renderer) {
                    if all.len() == MOST_MONITORS {
                        renderer.fail(&monitor.name, format!("gives more than the limit of {MOST_MONITORS} monitors"));
                    } else if all.insert(name.clone(), rendered).is_some() {
                        let hint = if item.is_some() { "put .Key or .Item in the name" } else { "give each its own" };
                        renderer.fail(&monitor.name, format!("two monitors would be called {name:?}; {hint}"));
                    }
                }
                let failed = renderer.failures.len() - failures;
                if failed > MOST_MONITORS || (failed > 0 && conditions == Conditions::Respect) {
                    break;
                }
            }
            renderer.scope = outer.clone();
            // A field that reads an item depends on the inputs that the list was made from.
            let source = monitor.for_each.iter().flat_map(Field::inputs);
            for failure in &mut renderer.failures[failures..] {
                failure.inputs.splice(0..0, source.clone().cloned());
            }
        }
        all
    }
}

impl Monitor {
    fn compile(monitor: &api::Monitor, at: &Path, own_pods: bool, compiler: &mut Compiler) -> Self {
        let for_each = monitor.for_each.as_ref().map(|source| compiler.field(at.field("forEach"), source, items));
        for name in ["Key", "Item"] {
            compiler.offer(name, for_each.is_some().then_some(Shape::Any));
        }
        let selector_at = at.field("selector");
        if monitor.selector.as_ref().map_or(!own_pods, Selector::is_empty) {
            compiler.problems.invalid(&selector_at, "would select every pod; give the labels of the pods to count");
        }
        let selector = monitor.selector.as_ref().map(|selector| {
            let fixed = Selector { match_expressions: selector.match_expressions.clone(), ..Selector::default() };
            fixed.check(&selector_at, &mut compiler.problems);
            for key in selector.pairs.keys().filter(|key| selector.match_labels.contains_key(*key)) {
                compiler.problems.invalid(selector_at.field(key), "is also in matchLabels; keep one of the two");
            }
            let label = |(key, source): (&String, &String)| {
                compiler.problems.check(selector_at.field(key), syntax::label_key(key));
                (key.clone(), compiler.field(selector_at.field(key), source, label_value))
            };
            (selector.equalities().map(label).collect(), fixed.match_expressions)
        });
        let compiled = Self {
            for_each,
            condition: monitor.condition.as_ref().map(|c| compiler.field(at.field("condition"), &c.0, field::flag)),
            name: compiler.field(at.field("name"), &monitor.name, name),
            selector,
            labels: compiler.metadata(&at.field("labels"), &monitor.labels, label_value),
            replicas: compiler.optional(at.field("replicas"), monitor.replicas.as_ref(), count),
            min_replicas: compiler.optional(at.field("minReplicas"), monitor.min_replicas.as_ref(), count),
            kind: monitor.kind.as_deref().map(|source| FreeText::compile(at.field("kind"), source, compiler)),
            type_: monitor.type_.as_deref().map(|source| FreeText::compile(at.field("type"), source, compiler)),
        };
        for name in ["Key", "Item"] {
            compiler.offer(name, None);
        }
        compiled
    }

    fn is_enabled(&self, renderer: &mut Renderer) -> bool {
        self.condition.is_none() || renderer.optional(self.condition.as_ref()) == Some(true)
    }

    fn render(&self, own_pods: &Strings, version: Option<&str>, renderer: &mut Renderer) -> Option<(String, Rendered)> {
        let selector = match &self.selector {
            None => Selector::from(own_pods.clone()),
            Some((labels, expressions)) => selector(labels, expressions, renderer),
        };
        let spec = WorkloadMonitorSpec {
            selector,
            kind: self.kind.as_ref().and_then(|kind| kind.render(renderer)),
            type_: self.type_.as_ref().and_then(|type_| type_.render(renderer)),
            version: version.filter(|version| !version.is_empty()).map(str::to_owned),
            replicas: renderer.optional(self.replicas.as_ref()),
            min_replicas: renderer.optional(self.min_replicas.as_ref()),
            unreadable: None,
        };
        let labels = renderer.map(&self.labels);
        Some((required_name(&self.name, renderer)?, Rendered { labels, spec }))
    }
}

impl FreeText {
    fn compile(path: Path, source: &str, compiler: &mut Compiler) -> Self {
        if !source.contains("{{") {
            return Self::Plain(source.to_owned());
        }
        let mistake = match compiler.text(source) {
            Ok(text) => text.check(&compiler.shape).into_iter().find(|found| !found.warning).map(|found| found.message),
            Err(error) => Some(error.to_string()),
        };
        match mistake {
            Some(message) => {
                Self::Malformed { source: source.to_owned(), problem: Problem::new(Cause::Invalid, path, message) }
            }
            None => Self::Template(compiler.field(path, source, field::text)),
        }
    }

    fn render(&self, renderer: &mut Renderer) -> Option<String> {
        match self {
            Self::Plain(source) | Self::Malformed { source, .. } => Some(source.clone()),
            Self::Template(field) => renderer.optional(Some(field)),
        }
    }
}

/// Renders a selector. A label that renders to null is left out, as long as the selector still requires some label.
fn selector(labels: &Fields, expressions: &[api::Requirement], renderer: &mut Renderer) -> Selector {
    let failures = renderer.failures.len();
    let pairs = renderer.map(labels);
    let demands_label = !pairs.is_empty()
        || expressions.iter().any(|requirement| matches!(requirement.operator, Operator::In | Operator::Exists));
    if !demands_label
        && !has_failed_since(failures, renderer)
        && let Some((_, field)) = labels.first()
    {
        renderer.fail(field, NULL_SELECTOR.to_owned());
    }
    Selector { match_expressions: expressions.to_vec(), ..Selector::from(pairs) }
}

fn required_name(field: &Field<String>, renderer: &mut Renderer) -> Option<String> {
    let failures = renderer.failures.len();
    let name = renderer.value(field);
    if name.is_none() && !has_failed_since(failures, renderer) {
        renderer.fail(field, NULL_NAME.to_owned());
    }
    name
}

/// Whether rendering has failed since there were this many failures. That tells a failed field from one that gave null.
fn has_failed_since(failures: usize, renderer: &Renderer) -> bool {
    renderer.failures.len() > failures || renderer.budget.exhausted()
}

// White space around these values is dropped, because a YAML block such as `name: |` ends in a line break.

fn name(text: &str) -> Result<String, String> {
    field::name(text.trim())
}

fn label_value(text: &str) -> Result<String, String> {
    field::label(text.trim())
}

fn count(text: &str) -> Result<i32, String> {
    field::count(text.trim())
}

/// Renders `forEach`. Go prints a list as `[a b]`, which is refused because YAML would read it as one string.
pub(crate) fn entries(list: &Field<Entries>, renderer: &mut Renderer) -> Entries {
    let printed = renderer.budget.go_style;
    let Some(entries) = renderer.verbatim(list) else { return Vec::new() };
    if renderer.budget.go_style > printed {
        renderer.fail(list, GO_STYLE.to_owned());
        return Vec::new();
    }
    entries
}

/// The `.Key` and `.Item` of each entry of a `forEach`.
pub(crate) type Entries = Vec<(Value, Value)>;

pub(crate) fn items(text: &str) -> Result<Entries, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let parsed = serde_json::from_str(text).ok().or_else(|| serde_saphyr::from_str(text).ok());
    match parsed {
        Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(items)) => Ok((0_u32..).map(Value::from).zip(items).collect()),
        Some(Value::Object(entries)) => Ok(entries.into_iter().map(|(key, item)| (key.into(), item)).collect()),
        _ => Err(NO_COLLECTION.to_owned()),
    }
}

/// What is wrong with a WorkloadMonitor itself, whoever made it.
pub(crate) fn check(monitor: &WorkloadMonitor) -> Problems {
    if let Some(problem) = monitor.unreadable() {
        return problem.clone().into();
    }
    let mut problems = Problems::default();
    let spec = &monitor.spec;
    if spec.selector.is_empty() {
        problems.invalid("spec.selector", "is empty and would select every pod; give the labels of the pods to count");
    }
    spec.selector.check(&Path::new("spec.selector"), &mut problems);
    for (field, count) in [("spec.replicas", spec.replicas), ("spec.minReplicas", spec.min_replicas)] {
        if let Some(count) = count.filter(|count| *count < 0) {
            problems.invalid(field, format!("is {count}; use 0 or more"));
        }
    }
    problems
}
