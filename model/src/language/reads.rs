//! What a template reads in any of its branches, and whether that exists.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::{self, Write};

use gotmpl::parse::SmolStr;

use super::MAX_DEPTH;
use super::argument::Argument;
use crate::wording::{quoted, suggest};

/// What is known of a value's structure before rendering.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Any,
    Scalar,
    List(Box<Shape>),
    /// A map with any keys.
    Map(Box<Shape>),
    /// Reading any other field is an error.
    Fields(BTreeMap<String, Shape>),
    /// Reading any other field is a warning.
    Hinted(BTreeMap<String, Shape>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub message: String,
    pub warning: bool,
}

/// The step of a route that stands for an item of a list or map whose index or key is known only when rendering.
pub(crate) const ITEM: &str = "[]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hop {
    Field(SmolStr),
    /// An item of a list or map whose index or key is known only when rendering.
    Item,
}

/// The path to a value from the dot that a template starts with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Route(Vec<Hop>);

impl Route {
    /// Longer routes are not followed, which bounds what compiling a hostile source can cost.
    const LONGEST: usize = 512;

    pub fn then(&self, hops: impl IntoIterator<Item = Hop>) -> Option<Self> {
        let route: Vec<Hop> = self.0.iter().cloned().chain(hops).collect();
        let length = |hop: &Hop| size_of::<Hop>() + if let Hop::Field(name) = hop { name.len() } else { 0 };
        (route.iter().map(length).sum::<usize>() <= Self::LONGEST).then_some(Self(route))
    }

    pub fn hops(&self) -> &[Hop] {
        &self.0
    }

    fn fields(&self) -> Vec<String> {
        self.0.iter().map_while(|hop| if let Hop::Field(name) = hop { Some(name.to_string()) } else { None }).collect()
    }

    fn check(&self, mut shape: &Shape) -> Option<Finding> {
        let mut warning = false;
        for (position, hop) in self.0.iter().enumerate() {
            let parent = || Self(self.0[..position].to_vec());
            warning |= matches!(shape, Shape::Hinted(_));
            let message = match (shape, hop) {
                (Shape::List(item), Hop::Item) | (Shape::Map(item), _) => {
                    shape = item;
                    continue;
                }
                (Shape::Any, _) | (_, Hop::Item) => return None,
                (Shape::Fields(fields) | Shape::Hinted(fields), Hop::Field(name)) => {
                    if let Some(field) = fields.get(name.as_str()) {
                        shape = field;
                        continue;
                    }
                    let (fix, name) = (suggest(name, fields.keys().map(String::as_str)), quoted(name));
                    match parent().to_string().as_str() {
                        "." => format!("the template's scope has no field {name}; {fix}"),
                        ".Variables" => format!(".Variables has no variable {name}; {fix}"),
                        parent if warning => format!("{parent} has no default for {name}; {fix}"),
                        parent => format!("{parent} has no field {name}; {fix}"),
                    }
                }
                (Shape::List(_), Hop::Field(name)) => {
                    format!("{} is a list and has no field {}; use range or index", parent(), quoted(name))
                }
                (Shape::Scalar, Hop::Field(name)) => format!(
                    "{} is a single value and has no field {}; inside with and range, start from $ to reach the top",
                    parent(),
                    quoted(name)
                ),
            };
            return Some(Finding { message, warning });
        }
        None
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_char('.');
        }
        self.0.iter().try_for_each(|hop| match hop {
            Hop::Field(name) => write!(f, ".{}", name.escape_debug()),
            Hop::Item => f.write_str(ITEM),
        })
    }
}

/// Something that the body of a template, or of a `define`, does with a value.
#[derive(Clone, Debug)]
pub(super) enum Use {
    /// Prints it or hands it to a function.
    Whole(Route),
    /// Only tests it or names it, on the way to its fields.
    Passing(Route),
    /// Hands it to a `define` or a helper.
    Call(SmolStr, Argument),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reads {
    /// The routes that are read, each with the helper that reads it, if one does.
    routes: Vec<(Route, Option<SmolStr>)>,
    pub inputs: Vec<Vec<String>>,
    /// Whether the scope is used whole, or is indexed by keys that are known only when rendering.
    pub everything: bool,
    /// How many reads were followed into `define`s and helpers.
    pub followed: usize,
}

impl Reads {
    pub fn new(main: &[Use], defines: &BTreeMap<SmolStr, Vec<Use>>, helpers: &BTreeMap<SmolStr, Vec<Use>>) -> Self {
        let mut walk = Walk { defines, helpers, found: Vec::new(), entered: HashSet::new(), followed: 0, helper: None };
        walk.follow(main, &Argument::Route(Route::default()), 0);
        let fields: BTreeSet<Vec<String>> = walk.found.iter().map(|found| found.route.fields()).collect();
        let leads_further = |input: &Vec<String>| {
            fields.range::<Vec<String>, _>(input..).nth(1).is_some_and(|next| next.starts_with(input))
        };
        let mut reads = Self { followed: walk.followed, ..Self::default() };
        let mut routes = HashSet::new();
        let mut inputs = HashSet::new();
        for Found { route, whole, helper } in &walk.found {
            let input = route.fields();
            reads.everything |= input.is_empty() && (*whole || !route.0.is_empty());
            if !input.is_empty() && (*whole || !leads_further(&input)) && inputs.insert(input.clone()) {
                reads.inputs.push(input);
            }
            if routes.insert(route) {
                reads.routes.push((route.clone(), helper.cloned()));
            }
        }
        reads
    }

    pub fn routes(&self) -> Vec<Vec<String>> {
        let step = |hop: &Hop| if let Hop::Field(name) = hop { name.to_string() } else { ITEM.to_owned() };
        self.routes.iter().map(|(route, _)| route.0.iter().map(step).collect()).collect()
    }

    pub fn check(&self, shape: &Shape) -> Vec<Finding> {
        let mut seen = HashSet::new();
        let findings = self.routes.iter().filter_map(|(route, helper)| {
            let mut finding = route.check(shape)?;
            if let Some(helper) = helper {
                finding.message = format!("{} (in the helper {})", finding.message, quoted(helper));
            }
            Some(finding)
        });
        findings.filter(|finding| seen.insert(finding.message.clone())).take(100).collect()
    }
}

struct Found<'a> {
    route: Route,
    whole: bool,
    helper: Option<&'a SmolStr>,
}

/// Follows calls into the `define`s and helpers, once for each value that they are given.
struct Walk<'a> {
    defines: &'a BTreeMap<SmolStr, Vec<Use>>,
    helpers: &'a BTreeMap<SmolStr, Vec<Use>>,
    found: Vec<Found<'a>>,
    entered: HashSet<(&'a SmolStr, Argument)>,
    followed: usize,
    /// The helper whose body is being walked.
    helper: Option<&'a SmolStr>,
}

impl<'a> Walk<'a> {
    /// The most reads to follow into calls, since recursion has endless routes. The main body is always followed in
    /// full.
    const MOST_FOLLOWED: usize = 50_000;

    fn follow(&mut self, uses: &'a [Use], dot: &Argument, depth: usize) {
        for used in uses {
            match used {
                Use::Whole(route) | Use::Passing(route) => {
                    if let Some(value) = self.resolve(dot, route) {
                        self.note(value.routes(), matches!(used, Use::Whole(_)));
                    }
                }
                Use::Call(name, Argument::Route(route)) => {
                    if let Some(argument) = self.resolve(dot, route) {
                        self.enter(name, &argument, depth);
                    }
                }
                Use::Call(name, Argument::Entries(entries)) => {
                    let mut resolved = Vec::new();
                    for (key, route) in entries {
                        match self.resolve(dot, route) {
                            Some(Argument::Route(route)) => resolved.push((key.clone(), route)),
                            Some(nested) => self.note(nested.routes(), true),
                            None => {}
                        }
                    }
                    self.enter(name, &Argument::Entries(resolved), depth);
                }
            }
        }
    }

    /// Resolves a route against the dot. A value that cannot be followed further counts as read whole, so that no read
    /// is missed.
    fn resolve(&mut self, dot: &Argument, route: &Route) -> Option<Argument> {
        dot.at(route).map_err(|holders| self.note(holders, true)).ok()
    }

    fn enter(&mut self, name: &'a SmolStr, argument: &Argument, depth: usize) {
        let helper = self.helpers.get(name);
        let Some(body) = helper.or(self.defines.get(name)) else { return };
        if argument.routes().is_empty() || !self.entered.insert((name, argument.clone())) {
            return;
        }
        if depth >= MAX_DEPTH || self.followed + body.len() > Self::MOST_FOLLOWED {
            return self.note(argument.routes(), true);
        }
        self.followed += body.len();
        let caller = std::mem::replace(&mut self.helper, helper.map(|_| name));
        self.follow(body, argument, depth + 1);
        self.helper = caller;
    }

    fn note(&mut self, routes: Vec<Route>, whole: bool) {
        self.found.extend(routes.into_iter().map(|route| Found { route, whole, helper: self.helper }));
    }
}
