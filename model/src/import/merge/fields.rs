//! Walks the drafts side by side, and finds for each field what the Template says there.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{
    derive::{self, Input},
    rules::{Place, Rule, Scalar},
    variables::{Variable, Variables, is_empty, majority, unify},
};
use crate::{
    api::VariableType,
    import::{
        draft::Draft,
        json::{any_text, entries, items, printed, text},
        names::common,
        secrets::{Secrets, flag},
        source::Image,
    },
};

/// The drafts differ in a way that one Template cannot, or must not, express.
pub(super) struct Unlike;

/// Each draft's value of one field, if it has the field.
pub(super) type Column<'a, 'b> = &'b [Option<&'a Value>];

pub(super) struct Merger<'a> {
    pub drafts: &'a [&'a Draft],
    pub secrets: &'a Secrets,
    pub variables: Variables,
}

impl<'a> Merger<'a> {
    pub fn merge(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let mut present = column.iter().flatten();
        // The Component chooses these without a variable, so the Template only has to allow or to suggest them.
        if matches!(place.fields[..], ["runtime", "expose"] | ["storage", "size"]) {
            return present.next().map(|value| (*value).clone()).ok_or(Unlike);
        }
        if place.fields == ["resources"] && !place.is_item {
            return self.resources(place, column);
        }
        let is_scalar = present.all(|value| !value.is_array() && !value.is_object());
        match place.rule() {
            Rule::Entries => self.maps(place, column),
            Rule::Whole(name, most_parts) if !is_scalar => self.whole(place, column, name, most_parts),
            Rule::Image if is_scalar => self.image(place, column),
            rule if is_scalar => self.scalar(place, column, &rule),
            _ => self.parts(place, column),
        }
    }

    fn parts(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        if column.iter().all(|value| value.is_some_and(Value::is_object)) {
            return self.maps(place, column);
        }
        let length = common(column.iter().map(|value| Some(value.as_ref()?.as_array()?.len())));
        let length = length.flatten().ok_or(Unlike)?;
        let mut list = Vec::new();
        for index in 0..length {
            let inner: Vec<Option<&Value>> =
                column.iter().map(|value| value.and_then(|list| list.get(index))).collect();
            let siblings = column[0].map(items).unwrap_or_default();
            list.push(self.merge(&place_of_item(place, siblings, index), &inner)?);
        }
        Ok(list.into())
    }

    fn maps(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let keys: BTreeSet<&String> =
            column.iter().flatten().flat_map(|map| entries(map)).map(|(key, _)| key).collect();
        let mut map = Map::new();
        for key in keys {
            let mut inner = Place { is_item: false, ..place.clone() };
            inner.fields.push(key);
            let values: Vec<Option<&Value>> = column.iter().map(|value| value.and_then(|map| map.get(key))).collect();
            map.insert(key.clone(), self.merge(&inner, &values)?);
        }
        Ok(map.into())
    }

    fn whole(&mut self, place: &Place<'a>, column: Column<'a, '_>, name: String, most: usize) -> Result<Value, Unlike> {
        let known = self.variables.0.len();
        if let Ok(merged) = self.parts(place, column) {
            let added = self.variables.0[known..].iter().filter(|(_, variable)| !variable.is_secret);
            if added.count() <= most {
                return Ok(merged);
            }
        }
        self.variables.0.truncate(known);

        let is_list = column.iter().flatten().any(|value| value.is_array());
        let nothing = if is_list { Value::Array(Vec::new()) } else { Value::Object(Map::new()) };
        self.variable(place, column, Scalar { name, type_: None, if_absent: Some(nothing) })
    }

    /// Merges an image. The first container's tag becomes `.Version`, and so does that of any other container with the
    /// same image.
    fn image(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let images: Vec<Image<'_>> =
            column.iter().map(|value| Image::parse(value.map(text).unwrap_or_default())).collect();
        let is_main = self.drafts.iter().zip(&images).all(|(draft, image)| draft.image() == *image);
        let whole = Scalar { name: place.owned("image"), type_: None, if_absent: None };
        if !is_main {
            return self.scalar(place, column, &Rule::Scalar(whole));
        }
        let separator = common(images.iter().map(|image| image.separator)).ok_or(Unlike)?;
        let repositories: Vec<Value> = images.iter().map(|image| image.repository.into()).collect();
        let texts: Vec<String> = images.iter().map(|image| image.repository.to_owned()).collect();
        let shared = common(texts.iter()).cloned().or_else(|| derive::with(&[Input::Name], self.drafts, &texts));
        let repository = if let Some(repository) = shared {
            repository
        } else {
            let column: Vec<Option<&Value>> = repositories.iter().map(Some).collect();
            text(&self.variable(place, &column, Scalar { name: "image".to_owned(), ..whole })?).to_owned()
        };
        let version = if separator.is_empty() { "" } else { "{{ .Version }}" };
        Ok(format!("{repository}{separator}{version}").into())
    }

    fn scalar(&mut self, place: &Place<'a>, column: Column<'a, '_>, rule: &Rule) -> Result<Value, Unlike> {
        let same = common(column.iter()).copied().flatten();
        if matches!(rule, Rule::Verbatim) {
            return same.cloned().ok_or(Unlike);
        }
        if !matches!(rule, Rule::Security) && self.is_credential(place, column) {
            return self.credential(place, column);
        }
        let texts: Option<Vec<String>> = column.iter().map(|value| printed((*value)?)).collect();
        if let Some(template) = texts.as_ref().and_then(|texts| derive::identity(place, self.drafts, texts)) {
            return Ok(template.into());
        }
        if let Some(value) = same {
            return Ok(derive::constant(value));
        }
        if matches!(rule, Rule::Security) {
            return Err(Unlike);
        }
        if let Some(template) = texts.and_then(|texts| derive::from_inputs(place, self.drafts, &texts)) {
            return Ok(template.into());
        }
        match rule {
            Rule::Scalar(scalar) => self.variable(place, column, scalar.clone()),
            _ => Err(Unlike),
        }
    }

    fn is_credential(&self, place: &Place<'a>, column: Column<'a, '_>) -> bool {
        let is_named = matches!(place.fields[..], [.., "value" | "args" | "command"]);
        let name = if is_named { place.item } else { "" };
        column.iter().flatten().any(|value| self.secrets.is_sensitive(name, text(value)))
    }

    /// A credential is a variable with no default, so that it is in the Component alone.
    fn credential(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let mut values = Vec::new();
        for value in column {
            let written = value.and_then(Value::as_str).ok_or(Unlike)?;
            // Stackgate doubles each `$` of a variable where Kubernetes would read `$$` as one.
            values.push(if place.is_expanded() { written.replace("$$", "$").into() } else { written.into() });
        }
        let field = place.fields.last().copied().unwrap_or_default();
        let setting = text(&values[0]).split_once('=').filter(|(flag, _)| flag.starts_with('-')).map(|(flag, _)| flag);
        let wanted_name = match setting {
            Some(flag) if place.item.is_empty() => format!("{flag} argument"),
            _ if place.item.is_empty() => field.to_owned(),
            _ => place.item.to_owned(),
        };
        let description = place.description();
        let variable =
            Variable { wanted_name, type_: VariableType::String, values, default: None, description, is_secret: true };
        Ok(format!("{{{{ .Variables.{} }}}}", self.variables.add(variable)).into())
    }

    /// Makes a field a variable, and returns the template string that reads it.
    fn variable(&mut self, place: &Place<'a>, column: &[Option<&Value>], scalar: Scalar) -> Result<Value, Unlike> {
        let mut present = column.iter().flatten();
        if place.is_expanded() && present.clone().any(|value| any_text(value, &|text| text.contains('$'))) {
            return Err(Unlike);
        }
        // A ConfigMap's multi-line file does not become a variable. Workloads whose files differ get separate
        // Templates.
        let is_a_file = |value: &&Value| place.resource == "ConfigMap" && any_text(value, &|text| text.contains('\n'));
        if column.iter().flatten().any(is_a_file) {
            return Err(Unlike);
        }
        let stand_in = if column.contains(&None) { Some(scalar.if_absent.ok_or(Unlike)?) } else { None };
        let is_left_out_if_empty = stand_in.as_ref().is_some_and(is_empty);
        if is_left_out_if_empty && present.any(|value| is_empty(value)) {
            return Err(Unlike);
        }
        let mut values: Vec<Value> = column.iter().filter_map(|value| value.or(stand_in.as_ref()).cloned()).collect();
        let type_ = unify(&mut values, scalar.type_).ok_or(Unlike)?;
        let default = stand_in.or_else(|| majority(&values).filter(|value| !self.secrets.are_within(value)).cloned());
        let description = place.description();
        let name = self.variables.add(Variable {
            wanted_name: scalar.name,
            type_,
            values,
            default,
            description,
            is_secret: false,
        });
        let action = match type_ {
            _ if is_left_out_if_empty => format!(".Variables.{name} | default nil | toJson"),
            VariableType::Array | VariableType::Object => format!("toJson .Variables.{name}"),
            _ => format!(".Variables.{name}"),
        };
        Ok(format!("{{{{ {action} }}}}").into())
    }
}

/// `siblings` is the list as the first draft has it, whose names are used for variables.
fn place_of_item<'a>(list: &Place<'a>, siblings: &'a [Value], index: usize) -> Place<'a> {
    let mut place = Place { is_item: true, ..list.clone() };
    let item = &siblings[index];
    let name = text(&item["name"]);
    match list.fields[..] {
        ["runtime", "pod", "containers"] if index == 0 => {}
        ["runtime", "pod", "containers" | "initContainers"] | ["hooks"] => place.owner = name,
        [.., "args" | "command"] => place.item = siblings[..index].last().map(flag).unwrap_or_default(),
        _ => place.item = name,
    }
    place
}
