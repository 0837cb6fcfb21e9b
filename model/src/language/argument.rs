//! What is known of the value that a helper or a `define` is called with, so that its reads can be traced to the caller.

use gotmpl::parse::SmolStr;

use super::reads::{Hop, Route};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Argument {
    /// A part of the caller's scope.
    Route(Route),
    /// A `dict`, with those of its entries that are parts of the caller's scope. It has none for any other value.
    Entries(Vec<(SmolStr, Route)>),
}

impl Argument {
    /// Returns the part of this argument that a route leads to. If that is unknown, the error lists the parts of the
    /// caller's scope that may contain it.
    pub fn at(&self, route: &Route) -> Result<Self, Vec<Route>> {
        let extend = |start: &Route, hops: &[Hop]| match start.then(hops.iter().cloned()) {
            Some(route) => Ok(Self::Route(route)),
            None => Err(vec![start.clone()]),
        };
        match (self, route.hops()) {
            (Self::Route(start), hops) => extend(start, hops),
            (Self::Entries(_), []) => Ok(self.clone()),
            (Self::Entries(_), [Hop::Item, ..]) => Err(self.routes()),
            (Self::Entries(entries), [Hop::Field(name), hops @ ..]) => {
                match entries.iter().rfind(|(key, _)| key == name) {
                    Some((_, start)) => extend(start, hops),
                    None => Err(Vec::new()),
                }
            }
        }
    }

    /// The parts of the caller's scope that it holds.
    pub fn routes(&self) -> Vec<Route> {
        match self {
            Self::Route(route) => vec![route.clone()],
            Self::Entries(entries) => entries.iter().map(|(_, route)| route.clone()).collect(),
        }
    }

    /// What the caller calls the value that the helper knows as `path`, such as `.root.Version`.
    pub fn name_for_caller(&self, path: &str) -> String {
        let within = |start: &Route, rest: &str| match (start.hops(), rest) {
            (_, "" | ".") => start.to_string(),
            ([], _) => rest.to_owned(),
            _ => format!("{start}{rest}"),
        };
        if !path.starts_with(['.', '[']) {
            return path.to_owned();
        }
        match self {
            Self::Route(start) => within(start, path),
            Self::Entries(entries) => {
                let in_entry = entries.iter().rev().find_map(|(key, start)| {
                    let rest = path.strip_prefix('.')?.strip_prefix(key.as_str())?;
                    (rest.is_empty() || rest.starts_with(['.', '['])).then(|| within(start, rest))
                });
                in_entry.unwrap_or_else(|| format!("(the helper's argument){}", path.trim_end_matches('.')))
            }
        }
    }
}
