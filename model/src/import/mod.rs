//! `stackgate import`: Templates and Components for plain manifests.
//!
//! ```text
//! documents ─▶ Sources ─▶ Bundles ─▶ Drafts ─▶ groups ─▶ Templates and Components
//!              cleaned    by owner     │  ▲                 │
//!                                      └──┴── plan ◀────────┘
//! ```
//!
//! A [`Draft`] is one workload in Stackgate's fields, with its own values written out. Each is put through admission
//! and `plan`, and the children are compared with the input. Drafts that are alike are then merged into one Template,
//! which is kept only if it gives each of them the same children again.

mod compare;
mod defaults;
mod draft;
mod groups;
mod json;
mod merge;
mod names;
mod notes;
mod owners;
mod secrets;
mod selection;
mod source;
#[cfg(test)]
mod tests;
mod trial;
mod validation;
mod yaml;

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use self::{
    draft::Draft,
    merge::Merged,
    names::TemplateNames,
    notes::Notes,
    secrets::Secrets,
    trial::{Settled, Trial},
};
pub use self::{
    notes::{Note, Topic},
    yaml::to_yaml,
};
use crate::{Problem, schemas::Schemas};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The namespace of objects that name none. Without one they are in `default`, and their Components name none.
    pub namespace: Option<String>,
    /// Whether the objects are running, and the Components are to take them over.
    pub adopt: bool,
    /// How the Templates' names begin. Without one they begin with the namespace, unless that is `default`.
    pub prefix: Option<String>,
    /// The names of the Templates that exist, which applying the result must not overwrite.
    pub existing_templates: BTreeSet<String>,
    pub schemas: Arc<Schemas>,
}

#[derive(Debug, Default)]
pub struct Import {
    /// Each Template, followed by its Components.
    pub objects: Vec<Value>,
    pub notes: Vec<Note>,
}

/// What is wrong with a workload or Service of the input.
#[derive(Debug)]
pub struct Fault {
    /// Its position among the documents.
    pub document: usize,
    pub problem: Problem,
}

/// Imports the documents. `progress` is called with the number of steps done and the total.
pub fn import(
    documents: &[Value],
    options: &Options,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Import, Vec<Fault>> {
    let mut notes = Notes::default();
    let secrets = Secrets::among(documents, options);
    let selection = selection::select(documents, options, &secrets, &mut notes)?;
    let bundles = owners::assign(selection, options, &mut notes);

    // Each workload takes one step by itself, and one in its group.
    let steps = 2 * bundles.len();
    let mut done = 0;
    let trial = Trial { options, secrets: &secrets };
    let mut settled = Vec::new();
    for bundle in bundles {
        settled.extend(trial.settle(bundle, &mut notes));
        done += 1;
        progress(done, steps);
    }

    let mut names = TemplateNames::new(documents, options);
    let mut objects = Vec::new();
    for group in groups::of(&settled, &secrets) {
        done += group.len();
        for (members, merged) in share(&trial, group) {
            let drafts: Vec<&Draft> = members.iter().map(|member| &member.draft).collect();
            let name = names.choose(&drafts);
            objects.push(merged.template(&name, &drafts));
            for (index, draft) in drafts.iter().enumerate() {
                objects.push(merged.component(&name, index, draft));
            }
        }
        progress(done, steps);
    }
    Ok(Import { objects, notes: notes.into_sorted() })
}

/// One Template for the whole group, or one for each member if that would change anyone's children.
fn share<'a>(trial: &Trial<'_>, group: Vec<&'a Settled>) -> Vec<(Vec<&'a Settled>, Merged)> {
    if group.len() > 1
        && let Some(merged) = trial.share(&group)
    {
        return vec![(group, merged)];
    }
    group.into_iter().map(|member| (vec![member], member.alone.clone())).collect()
}
