//! `spec.adopt`: the objects that a Component takes over are compared as the children that they become.

use std::{collections::BTreeSet, sync::Arc};

use super::Comparison;
use crate::{
    Cause, Id, Kind, Observed, Problems,
    api::Component,
    decide::adoption::{self, Candidate},
};

impl Comparison {
    /// The objects that the Components among the files may adopt, and that have to be read whole for that.
    pub fn adoptable(&self) -> BTreeSet<Id> {
        self.adopters().iter().flat_map(|component| adoption::candidates(component, &self.after)).collect()
    }

    fn adopters(&self) -> Vec<Arc<Component>> {
        let after: &dyn Observed = &self.after;
        let components = self.named.iter().filter_map(|id| after.component(id));
        components.filter(|component| adoption::is_requested(component)).collect()
    }

    pub(super) fn adopt(&mut self) {
        for component in self.adopters() {
            let id = Kind::Component.id_of(&*component);
            let names = adoption::candidates(&component, &self.after);
            let mut candidates: Vec<Candidate> =
                names.into_iter().filter_map(|name| Candidate::new(name.clone(), self.body(&name)?)).collect();
            // The error is ignored: a Component without a plan is refused for that reason, rather than for names that
            // are taken.
            drop(adoption::retain_planned(&component, &mut candidates, &self.after));

            let mut problems = Problems::default();
            for candidate in &candidates {
                if let Some(obstacle) = candidate.obstacle() {
                    problems.add(Cause::Conflict, "spec.adopt", obstacle);
                } else if let Some(warning) = candidate.warning(&id) {
                    problems.notice("spec.adopt", warning);
                }
            }
            for (child, adopted) in adoption::assume(&id, &candidates, self.after.install()) {
                if let Some(adopted) = adopted {
                    self.after.insert(child, adopted, 0);
                }
            }
            self.adoption_problems.insert(id, problems);
        }
    }
}
