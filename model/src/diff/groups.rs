//! Showing a change once, with all the Components that get it.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use serde::{Serialize, Serializer};

use super::{Action, Effect, EffectKind, FieldChange, Outcome, secrets::replace_strings};
use crate::Id;

const NAME: &str = "<name>";
const NAMESPACE: &str = "<namespace>";

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// How many Components the files reach.
    pub compared: usize,
    /// How many of those change.
    pub changed: usize,
    /// The effects, the most serious first.
    pub effects: Vec<Effect>,
    /// The changes, sorted so that those which affect the most Components come first.
    pub changes: Vec<Group>,
}

/// One change to a child of each of some Components. Where there are several, `<name>` and `<namespace>` stand for
/// those of each Component.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub action: Action,
    pub kind: &'static str,
    pub name: String,
    #[serde(serialize_with = "qualified")]
    pub components: Vec<Id>,
    pub fields: Vec<FieldChange>,
    /// The paths whose values differ among the Components, and are those of the first. Only [`Diff::condensed`] has any.
    #[serde(skip)]
    pub varying: Vec<String>,
}

fn qualified<S: Serializer>(ids: &[Id], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ids.iter().map(Id::qualified))
}

impl Diff {
    pub(super) fn of(outcomes: BTreeMap<Id, Outcome>) -> Self {
        let mut diff = Self { compared: outcomes.len(), ..Self::default() };
        let mut singles = Vec::new();
        for (component, Outcome { changes, effects }) in outcomes {
            diff.changed +=
                usize::from(!changes.is_empty() || effects.iter().any(|(kind, _)| *kind != EffectKind::Warning));
            diff.effects.extend(effects.into_iter().map(|(kind, detail)| Effect {
                kind,
                component: component.clone(),
                detail,
            }));
            singles.extend(changes.into_iter().map(|change| Group {
                action: change.action,
                kind: change.object.kind.name(),
                name: change.object.name.into(),
                components: vec![component.clone()],
                fields: change.fields,
                varying: Vec::new(),
            }));
        }
        diff.effects.sort_by_key(|effect| effect.kind);

        // A value may contain a Component's name by chance. So names are replaced by placeholders only in changes that
        // have no exact duplicate.
        let mut different = Vec::new();
        for alike in partition(singles, |single| (single.subject(), single.fields.clone())) {
            if alike.len() > 1 { diff.changes.extend(Group::join(alike)) } else { different.extend(alike) }
        }
        for mut alike in partition(different, |single| (single.subject(), single.general_fields())) {
            if alike.len() > 1 {
                for single in &mut alike {
                    single.fields = single.general_fields();
                }
            }
            diff.changes.extend(Group::join(alike));
        }
        sort(&mut diff.changes);
        diff
    }

    pub fn is_refused(&self) -> bool {
        self.effects.iter().any(|effect| effect.kind == EffectKind::Refused)
    }

    /// Fewer groups, for when there are too many to read: changes of the same fields count as one.
    pub fn condensed(&self) -> Vec<Group> {
        let paths = |group: &Group| group.general_fields().into_iter().map(|field| field.path).collect::<Vec<_>>();
        let alike = partition(self.changes.clone(), |group| (group.subject(), paths(group)));
        let mut groups: Vec<Group> = alike.into_iter().filter_map(Group::join).collect();
        sort(&mut groups);
        groups
    }
}

fn sort(groups: &mut [Group]) {
    groups.sort_by_cached_key(|group| {
        (std::cmp::Reverse(group.components.len()), group.components[0].clone(), group.action)
    });
}

impl Group {
    /// Returns the action, the child's kind, and its name with placeholders for the Component's name and namespace.
    fn subject(&self) -> (Action, &'static str, String) {
        let name =
            if self.components.len() == 1 { generalize(&self.name, &self.components[0]) } else { self.name.clone() };
        (self.action, self.kind, name)
    }

    fn general_fields(&self) -> Vec<FieldChange> {
        let mut fields = self.fields.clone();
        if let [component] = &self.components[..] {
            for field in &mut fields {
                replace_strings(&mut field.before, &|text| generalize(text, component));
                replace_strings(&mut field.after, &|text| generalize(text, component));
            }
        }
        fields
    }

    /// One group in place of several that change the same fields.
    fn join(alike: Vec<Self>) -> Option<Self> {
        let mut alike = alike.into_iter();
        let mut joined = alike.next()?;
        let (_, _, general_name) = joined.subject();
        for other in alike {
            joined.name.clone_from(&general_name);
            joined.components.extend(other.components);
            for (own, others) in joined.fields.iter().zip(&other.fields) {
                if own != others && !joined.varying.contains(&own.path) {
                    joined.varying.push(own.path.clone());
                }
            }
        }
        Some(joined)
    }
}

/// The effects that are the same but for names, each as its detail and its Components. The most common come first.
pub fn summarize(effects: &[Effect]) -> Vec<(String, Vec<&Id>)> {
    let general = |effect: &&Effect| generalize(&effect.detail, &effect.component);
    let mut lines = Vec::new();
    let mut different = Vec::new();
    for alike in partition(effects.iter().collect(), |effect| effect.detail.clone()) {
        if alike.len() > 1 { lines.push((alike[0].detail.clone(), alike)) } else { different.extend(alike) }
    }
    for alike in partition(different, general) {
        lines.push((if alike.len() > 1 { general(&alike[0]) } else { alike[0].detail.clone() }, alike));
    }
    lines.sort_by_key(|(_, alike)| std::cmp::Reverse(alike.len()));
    lines.into_iter().map(|(detail, alike)| (detail, alike.iter().map(|effect| &effect.component).collect())).collect()
}

/// Sorts items into lists by their key. Both the lists and their items keep the order that they came in.
fn partition<T, K: Eq + Hash>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut lists: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(lists.len());
        if place == lists.len() {
            lists.push(Vec::new());
        }
        lists[place].push(item);
    }
    lists
}

/// The text with placeholders for the Component's name and namespace, where those stand as words.
fn generalize(text: &str, component: &Id) -> String {
    let mut general = String::new();
    let mut rest = text;
    let mut is_in_word = false;
    let mut words = [(&*component.name, NAME), (&*component.namespace, NAMESPACE)];
    // The longer word is tried first, since one may be a prefix of the other.
    words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
    while let Some(first) = rest.chars().next() {
        let is_next = |word: &str| {
            !word.is_empty() && rest.strip_prefix(word).is_some_and(|after| !after.starts_with(char::is_alphanumeric))
        };
        if let Some((word, placeholder)) = words.iter().find(|(word, _)| !is_in_word && is_next(word)) {
            general.push_str(placeholder);
            rest = &rest[word.len()..];
        } else {
            general.push(first);
            is_in_word = first.is_alphanumeric();
            rest = &rest[first.len_utf8()..];
        }
    }
    general
}
