//! Which workloads share a Template.

use super::{draft::Draft, merge::Merged, secrets::Secrets, trial::Settled};

/// The most variables that a shared Template may have. With more, its Components would have little in common.
const MOST_VARIABLES: usize = 14;

struct Group<'a> {
    members: Vec<&'a Settled>,
    /// The first member, and each one that has brought a new difference. A newcomer is tried against these alone, so
    /// that the work does not grow with the size of the group.
    examples: Vec<&'a Draft>,
    differences: Vec<String>,
}

/// Each workload joins the group to which it adds the fewest variables, or starts a new one.
pub(super) fn of<'a>(workloads: &'a [Settled], secrets: &Secrets) -> Vec<Vec<&'a Settled>> {
    let mut groups: Vec<Group<'a>> = Vec::new();
    for workload in workloads {
        let offers =
            groups.iter_mut().filter_map(|group| Some((group.differences_with(&workload.draft, secrets)?, group)));
        match offers.min_by_key(|(differences, group)| differences.len().saturating_sub(group.differences.len())) {
            Some((differences, group)) => {
                group.members.push(workload);
                if differences != group.differences || group.examples.len() < 3 {
                    group.examples.push(&workload.draft);
                    group.differences = differences;
                }
            }
            None => {
                groups.push(Group {
                    members: vec![workload],
                    examples: vec![&workload.draft],
                    differences: Vec::new(),
                });
            }
        }
    }
    groups.into_iter().map(|group| group.members).collect()
}

impl Group<'_> {
    /// Returns the differences that the group would have with this draft, or `None` if the draft cannot join it.
    fn differences_with(&self, draft: &Draft, secrets: &Secrets) -> Option<Vec<String>> {
        if self.examples[0].kind != draft.kind {
            return None;
        }
        let drafts: Vec<&Draft> = self.examples.iter().copied().chain([draft]).collect();
        let merged = Merged::of(&drafts, secrets)?;
        let differences = merged.differences();
        (differences.len() <= MOST_VARIABLES).then(|| differences.into_iter().map(str::to_owned).collect())
    }
}
