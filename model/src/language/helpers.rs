//! A Template's `helpers`: named templates that each of its strings may call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gotmpl::parse::{ListNode, SmolStr};

use super::Error;
use super::compile::{Callable, Compiler, Products};
use super::expansion::Marks;
use super::output::{Output, Outputs};
use super::reads::Use;
use super::run::Program;
use super::text::parse;
use crate::wording::quoted;

/// How many reads may be followed into helpers for all strings together. Each string keeps its own in memory.
const MOST_FOLLOWED: usize = 200_000;

/// Compiled once, and shared by the strings that call them.
#[derive(Debug, Default)]
pub(crate) struct Helpers {
    pub(super) names: BTreeSet<SmolStr>,
    pub(super) program: Option<Program>,
    pub(super) marks: Arc<Marks>,
    pub(super) uses: BTreeMap<SmolStr, Vec<Use>>,
    pub(super) outputs: BTreeMap<SmolStr, Output>,
    followed: AtomicUsize,
}

impl Helpers {
    /// Compiles the helpers, and also returns the error of each invalid one. An invalid helper stays callable by name,
    /// so that its callers are not reported too.
    pub fn compile(sources: &BTreeMap<String, String>) -> (Self, Vec<(&str, Error)>) {
        let mut errors = Vec::new();
        // Each body, with the entry that it is written in.
        let mut bodies: BTreeMap<SmolStr, ListNode> = BTreeMap::new();
        let mut entries: BTreeMap<SmolStr, &str> = BTreeMap::new();
        for (entry, source) in sources {
            let (main, mut defines) = match parse(source) {
                Ok(parsed) => parsed,
                Err(error) => {
                    errors.push((entry.as_str(), error));
                    entries.insert(entry.into(), entry);
                    continue;
                }
            };
            // A helper that was pasted from a chart still has its `define` around it.
            if !(main.is_empty_tree() && defines.contains_key(entry.as_str())) {
                errors.extend(defines.insert(entry.into(), main).map(|_| (entry.as_str(), defined_twice(entry))));
            }
            for (name, body) in defines {
                if entries.insert(name.clone(), entry).is_some() {
                    errors.push((entry, defined_twice(&name)));
                }
                bodies.insert(name, body);
            }
        }

        let names: BTreeSet<SmolStr> = entries.keys().cloned().collect();
        let broken = names.iter().filter(|name| !bodies.contains_key(*name));
        let broken = broken.map(|name| (name.clone(), Output::Json)).collect();
        let mut analysis = Outputs::new(&bodies, &broken);
        let outputs = names.iter().map(|name| (name.clone(), analysis.of_call(name))).collect();

        let callable = Callable { defines: &BTreeSet::new(), helpers: &names };
        let mut products = Products::default();
        let mut uses = BTreeMap::new();
        for (name, body) in &mut bodies {
            match Compiler::body(body, callable, &mut products) {
                Ok(found) => drop(uses.insert(name.clone(), found)),
                Err(error) => errors.extend(entries.get(name).map(|entry| (*entry, error))),
            }
        }
        let program = Some(Program::new(bodies, products.calls));
        let marks = Arc::new(products.marks);
        (Self { names, program, marks, uses, outputs, followed: AtomicUsize::new(0) }, errors)
    }

    /// Counts the reads that one string has followed into the helpers.
    pub(super) fn count_followed(&self, reads: usize) -> Result<(), Error> {
        if self.followed.fetch_add(reads, Ordering::Relaxed) + reads > MOST_FOLLOWED {
            return Err(Error::plain(
                "the calls of helpers pass the limit of 200,000 reads; call fewer or smaller ones",
            ));
        }
        Ok(())
    }
}

pub(super) fn defined_twice(name: &str) -> Error {
    let message = format!("{} names both a helper and a define; rename one", quoted(name));
    Error::revealing(&message, "a helper and a define have the same name; rename one")
}
