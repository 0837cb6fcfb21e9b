//! What a template reads in any of its branches, and whether that exists.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::{self, Write};

use gotmpl::parse::SmolStr;

use super::MAX_DEPTH;
use crate::wording::{quoted, suggest};

/// What is known of a value before there is one.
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

/// Stands in a route for an item of a list or map that only rendering picks.
pub(crate) const ITEM: &str = "[]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hop {
    Field(SmolStr),
    /// An item of a list or map that only rendering picks.
    Item,
}

/// The way to a value from where a template starts.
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
    /// Hands it to a `define`.
    Call(SmolStr, Route),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reads {
    routes: Vec<Route>,
    pub inputs: Vec<Vec<String>>,
    /// Whether the scope is used whole, or by keys that only rendering picks.
    pub everything: bool,
}

impl Reads {
    pub fn new(main: &[Use], defines: &BTreeMap<SmolStr, Vec<Use>>) -> Self {
        let mut walk = Walk { defines, found: Vec::new(), entered: HashSet::new(), allowance: 50_000 };
        walk.follow(main, &Route::default(), 0);
        let fields: BTreeSet<Vec<String>> = walk.found.iter().map(|(route, _)| route.fields()).collect();
        let leads_further = |input: &Vec<String>| {
            fields.range::<Vec<String>, _>(input..).nth(1).is_some_and(|next| next.starts_with(input))
        };
        let (mut reads, mut routes, mut inputs) = (Self::default(), HashSet::new(), HashSet::new());
        for (route, whole) in &walk.found {
            let input = route.fields();
            reads.everything |= input.is_empty() && (*whole || !route.0.is_empty());
            if !input.is_empty() && (*whole || !leads_further(&input)) && inputs.insert(input.clone()) {
                reads.inputs.push(input);
            }
            if routes.insert(route) {
                reads.routes.push(route.clone());
            }
        }
        reads
    }

    pub fn routes(&self) -> Vec<Vec<String>> {
        let step = |hop: &Hop| if let Hop::Field(name) = hop { name.to_string() } else { ITEM.to_owned() };
        self.routes.iter().map(|route| route.0.iter().map(step).collect()).collect()
    }

    pub fn check(&self, shape: &Shape) -> Vec<Finding> {
        let mut seen = HashSet::new();
        let findings = self.routes.iter().filter_map(|route| route.check(shape));
        findings.filter(|finding| seen.insert(finding.message.clone())).take(100).collect()
    }
}

/// Follows calls into the `define`s, once for each value that they are given.
struct Walk<'a> {
    defines: &'a BTreeMap<SmolStr, Vec<Use>>,
    found: Vec<(Route, bool)>,
    entered: HashSet<(&'a SmolStr, Route)>,
    /// Recursive `define`s have endless routes. The main body is followed in full whatever is left.
    allowance: usize,
}

impl<'a> Walk<'a> {
    fn follow(&mut self, uses: &'a [Use], start: &Route, depth: usize) {
        for used in uses {
            let (Use::Whole(route) | Use::Passing(route) | Use::Call(_, route)) = used;
            let Some(route) = start.then(route.0.iter().cloned()) else { continue };
            let Use::Call(name, _) = used else {
                self.found.push((route, matches!(used, Use::Whole(_))));
                continue;
            };
            if let Some(body) = self.defines.get(name)
                && depth < MAX_DEPTH
                && body.len() <= self.allowance
                && self.entered.insert((name, route.clone()))
            {
                self.allowance -= body.len();
                self.follow(body, &route, depth + 1);
            }
        }
    }
}
