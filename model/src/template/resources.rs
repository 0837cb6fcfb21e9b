//! `resources`: objects of any kind, each checked against its kind's schema.

use std::{collections::BTreeSet, sync::Arc};

use kube::core::{GroupVersion, GroupVersionKind};
use serde_json::{Value, json};

use super::{child_rules, order::Order, rbac};
use crate::{
    Cause, Path, Problems,
    api::{ResourceTemplate, TemplateSpec},
    field::{self, Compiler, Field},
    language::{Shape, Tree},
    monitors::{self, Entries},
    schemas::{KindSchema, Lookup, Schemas, is_built_in},
    syntax,
    wording::quoted,
};

/// How many objects a Component's `resources` may give.
pub(crate) const MOST_OBJECTS: usize = 500;

#[derive(Debug)]
pub(crate) struct Resource {
    pub name: String,
    /// The resource's path in the Template.
    pub at: Path,
    pub schema: Arc<KindSchema>,
    /// The message to show if the cluster does not serve the resource's kind. `schema` is then a guess.
    pub unknown: Option<String>,
    pub for_each: Option<Field<Entries>>,
    pub condition: Option<Field<bool>>,
    pub object_name: Option<Field<String>>,
    /// The object without its name.
    pub object: Tree,
    pub ready_when: Option<Field<bool>>,
    /// The names that this resource comes after, directly or transitively.
    pub after: BTreeSet<String>,
    pub retain: bool,
    pub create_only: bool,
    /// Whether it is a binding whose role must be one of the Component's own.
    pub binds_own_role: bool,
}

/// Reads an object's `apiVersion` and `kind`, neither of which may be a template.
pub(super) fn kind_of(object: &Value) -> Result<GroupVersionKind, (&'static str, String)> {
    let text = |field: &'static str, example: &str| match object[field].as_str() {
        Some(text) if text.contains("{{") => Err((field, "cannot be a template; write it out".to_owned())),
        Some(text) if !text.is_empty() => Ok(text),
        _ => Err((field, format!("is required; set one like {example}"))),
    };
    let api_version = text("apiVersion", "autoscaling/v2")?;
    let kind = text("kind", "HorizontalPodAutoscaler")?;
    let is_valid = |parsed: &GroupVersion| {
        (parsed.group.is_empty() || syntax::subdomain(&parsed.group).is_ok())
            && syntax::dns_label(&parsed.version).is_ok()
            && parsed.api_version() == api_version
    };
    let Some(group_version) = api_version.parse().ok().filter(is_valid) else {
        return Err(("apiVersion", format!("{} is no API version; use one like apps/v1", quoted(api_version))));
    };
    if syntax::dns_label(&kind.to_ascii_lowercase()).is_err() {
        return Err(("kind", format!("{} is no kind; use one like NetworkPolicy", quoted(kind))));
    }
    Ok(group_version.with_kind(kind))
}

/// What is known of a resource before its templates are compiled, since those may read other resources.
pub(super) struct Declared<'a> {
    source: &'a ResourceTemplate,
    at: Path,
    kind: GroupVersionKind,
    schema: Arc<KindSchema>,
    unknown: Option<String>,
}

pub(super) fn declare<'a>(spec: &'a TemplateSpec, schemas: &Schemas, problems: &mut Problems) -> Vec<Declared<'a>> {
    if spec.resources.len() > MOST_OBJECTS {
        problems.invalid(
            "spec.resources",
            format!("has more than the limit of {MOST_OBJECTS} entries; split the Template"),
        );
        return Vec::new();
    }
    let mut all: Vec<Declared<'a>> = Vec::new();
    for (index, source) in spec.resources.iter().enumerate() {
        let at = Path::new("spec.resources").index(index);
        let kind_at = at.field("object").field("kind");
        let kind = match kind_of(&source.object) {
            Ok(kind) => kind,
            Err((field, message)) => {
                problems.invalid(at.field("object").field(field), message);
                continue;
            }
        };
        if problems.check(&kind_at, child_rules::check_kind(&kind)).is_none() {
            continue;
        }
        let (schema, unknown) = match all.iter().find(|earlier| earlier.kind == kind) {
            Some(earlier) => (earlier.schema.clone(), earlier.unknown.clone()),
            None => look_up(&kind, schemas),
        };
        if let Some(unknown) = &unknown {
            problems.add(
                Cause::Notice,
                kind_at,
                format!("{unknown} Until it is, the object cannot be checked or made"),
            );
        }
        all.push(Declared { source, at, kind, schema, unknown });
    }
    all
}

fn look_up(kind: &GroupVersionKind, schemas: &Schemas) -> (Arc<KindSchema>, Option<String>) {
    match schemas.look_up(kind) {
        Lookup::Served(schema) => (schema, None),
        Lookup::Unknown(hint) => {
            let question = if is_built_in(&kind.group) { "are both spelt right?" } else { "is its CRD installed?" };
            let fix = hint.unwrap_or_else(|| question.to_owned());
            let unknown = format!("the kind {} of {} is not known; {fix}", kind.kind, kind.api_version());
            (KindSchema::guess(kind).into(), Some(unknown))
        }
    }
}

/// What `.Resources` holds.
pub(super) fn shape(declared: &[Declared<'_>]) -> Shape {
    let entry = |resource: &Declared<'_>| {
        let object = resource.live_shape();
        let shape = if resource.source.for_each.is_some() { Shape::List(Box::new(object)) } else { object };
        (resource.source.name.clone(), shape)
    };
    Shape::Fields(declared.iter().map(entry).collect())
}

pub(super) fn compile_all(
    spec: &TemplateSpec,
    declared: &[Declared<'_>],
    order: &Order,
    compiler: &mut Compiler,
) -> Vec<Resource> {
    let mut identities = BTreeSet::new();
    let mut resources = Vec::new();
    for resource in declared {
        let source = resource.source;
        let name = source.object["metadata"]["name"].as_str();
        if let (Some(name), None, None) = (name, &source.condition, &source.for_each)
            && !identities.insert((&resource.kind.group, &resource.kind.kind, name))
        {
            let message = format!("another resource is a {} of this name; give each its own", resource.kind.kind);
            compiler.problems.invalid(resource.name_path(), message);
        }
        resources.extend(resource.compile(spec, order, compiler));
    }
    resources
}

impl Declared<'_> {
    fn name_path(&self) -> Path {
        self.at.join(&Path::new("object.metadata.name"))
    }

    /// What a template may read of the live object.
    fn live_shape(&self) -> Shape {
        let mut shape = self.schema.object.shape();
        if let Shape::Fields(fields) = &mut shape
            && self.kind.group.is_empty()
            && self.kind.kind == "Secret"
        {
            fields.retain(|name, _| name == "metadata");
        }
        shape
    }

    fn compile(&self, spec: &TemplateSpec, order: &Order, compiler: &mut Compiler) -> Option<Resource> {
        let Self { source, at, kind, schema, .. } = self;
        child_rules::check_declared(spec, source, schema.kind, at, &mut compiler.problems);
        let for_each = source.for_each.as_ref().map(|text| compiler.field(at.field("forEach"), text, monitors::items));
        for name in ["Key", "Item"] {
            compiler.offer(name, for_each.is_some().then_some(Shape::Any));
        }
        let condition =
            source.condition.as_ref().map(|text| compiler.field(at.field("condition"), &text.0, field::flag));
        let mut object = source.object.clone();
        let object_name = self.take_name(&mut object, compiler);
        let tree = Tree::compile(&object, &schema.object, &at.field("object"), compiler.environment(), "the object's");
        let ready_when = source.ready_when.as_ref().map(|text| {
            compiler.offer("Object", Some(self.live_shape()));
            compiler.field(at.field("readyWhen"), &text.0, field::flag)
        });
        for name in ["Key", "Item", "Object"] {
            compiler.offer(name, None);
        }
        let tree = tree.map_err(|problems| compiler.problems.extend(problems)).ok()?;
        for (path, text) in tree.texts() {
            compiler.note_reads(path, text);
        }
        let mut binds_own_role = false;
        if kind.group == rbac::GROUP {
            rbac::check_inputs(spec, source, at, &tree, for_each.as_ref(), &mut compiler.problems);
            binds_own_role = rbac::binds_own_role(spec, &source.object, compiler);
        }
        Some(Resource {
            name: source.name.clone(),
            at: at.clone(),
            schema: schema.clone(),
            unknown: self.unknown.clone(),
            for_each,
            condition,
            object_name,
            object: tree,
            ready_when,
            after: order.before(&source.name),
            retain: source.retain == Some(true),
            create_only: source.create_only,
            binds_own_role,
        })
    }

    /// Removes `metadata.name` from the object and compiles it separately. Names are rendered first, since the set of
    /// children must be known without any live value.
    fn take_name(&self, object: &mut Value, compiler: &mut Compiler) -> Option<Field<String>> {
        if object["metadata"].is_null() {
            object["metadata"] = json!({});
        }
        let Some(metadata) = object["metadata"].as_object_mut() else {
            let message =
                "must be a map; write out `name`, `labels` and `annotations`, each of which may be a template";
            compiler.problems.invalid(self.at.join(&Path::new("object.metadata")), message);
            return None;
        };
        match metadata.remove("name") {
            Some(Value::String(text)) => {
                let parse = if self.kind.group == rbac::GROUP { role_name } else { name };
                return Some(compiler.field(self.name_path(), &text, parse));
            }
            None | Some(Value::Null) if self.source.for_each.is_none() => {}
            None | Some(Value::Null) => {
                compiler.problems.invalid(self.name_path(), "is required under `forEach`; put .Key or .Item in it");
            }
            Some(_) => compiler.problems.invalid(self.name_path(), "this field takes a string; quote it"),
        }
        None
    }
}

fn name(text: &str) -> Result<String, String> {
    field::name(text.trim())
}

/// The names of roles and bindings may also have colons and capitals.
fn role_name(text: &str) -> Result<String, String> {
    syntax::object_name(text.trim()).map(|()| text.trim().to_owned())
}
