//! Merges `resources` by name. One that only some of the drafts have gets a `condition`.

use serde_json::Value;

use super::{
    fields::{Column, Merger, Unlike},
    rules::{OPTIONAL_KINDS, Place},
    variables::{Variable, Variables},
};
use crate::{
    api::VariableType,
    import::{
        draft::Draft,
        json::{items, text},
    },
};

impl<'a> Merger<'a> {
    pub(super) fn resources(&mut self, list: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let lists: Vec<&[Value]> = column.iter().map(|list| list.map(items).unwrap_or_default()).collect();
        let mut merged: Vec<Value> = Vec::new();
        for resource in lists.iter().copied().flatten() {
            let name = &resource["name"];
            if merged.iter().any(|known| known["name"] == *name) {
                continue;
            }
            let kind = text(&resource["object"]["kind"]);
            let place = Place { owner: text(name), resource: kind, is_item: true, ..list.clone() };
            let namesakes: Vec<Option<&Value>> =
                lists.iter().map(|list| list.iter().find(|other| other["name"] == *name)).collect();
            if !namesakes.contains(&None) {
                merged.push(self.merge(&place, &namesakes)?);
            } else if OPTIONAL_KINDS.contains(&kind) {
                merged.push(self.optional_resource(&place, &namesakes)?);
            } else {
                return Err(Unlike);
            }
        }
        Ok(merged.into())
    }

    fn optional_resource(&mut self, place: &Place<'a>, column: Column<'a, '_>) -> Result<Value, Unlike> {
        let having = self.drafts.iter().zip(column).filter(|(_, resource)| resource.is_some());
        let (drafts, present): (Vec<&Draft>, Vec<Option<&Value>>) = having.unzip();
        // The resource's new variables must not clash with the existing ones, and have values only for the drafts that
        // have the resource.
        let known = self.variables.0.len();
        let mut among_those = Merger { drafts: &drafts, secrets: self.secrets, variables: self.variables.clone() };
        let mut resource = among_those.merge(place, &present)?;
        let Variables(mut added) = among_those.variables;
        for (name, mut variable) in added.split_off(known) {
            if variable.is_secret {
                return Err(Unlike);
            }
            // The variable needs a default, so that Components without the resource do not have to set it.
            let default = variable.default.take().unwrap_or_else(|| variable.values[0].clone());
            let mut values = variable.values.into_iter();
            let for_all =
                column.iter().map(|has_it| has_it.and_then(|_| values.next()).unwrap_or_else(|| default.clone()));
            variable.values = for_all.collect();
            variable.default = Some(default);
            self.variables.0.push((name, variable));
        }

        let switch = self.variables.add(Variable {
            wanted_name: format!("with {}", place.owner),
            type_: VariableType::Boolean,
            values: column.iter().map(|resource| resource.is_some().into()).collect(),
            default: Some(false.into()),
            description: format!("Whether the Component has its {}.", place.resource),
            is_secret: false,
        });
        resource["condition"] = format!("{{{{ .Variables.{switch} }}}}").into();
        Ok(resource)
    }
}
