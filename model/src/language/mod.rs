//! The template language: Go's syntax with Helm's meanings, run by `gotmpl`.
//!
//! ```text
//! source ─▶ nesting ─▶ gotmpl's parser ─▶ compile ─▶ Text ─▶ run (gotmpl, functions, Budget) ─▶ string
//!                                            └─▶ reads: inputs and the static check
//! ```
//!
//! `gotmpl` has no limits and prints a missing value, so `compile` adds calls to its syntax tree that count steps and
//! name what is missing. A `Tree` is an object of [`Text`]s whose results take the types of its schema, and a
//! [`Pod`] is one of those. A Template's `Helpers` are compiled once, and called by its strings.

mod argument;
mod budget;
mod compile;
mod error;
mod expansion;
mod functions;
mod helpers;
mod nesting;
mod output;
mod pod;
mod reads;
mod run;
mod scope;
#[cfg(test)]
mod tests;
mod text;
mod tree;

pub use budget::{Budget, MAX_DEPTH, MAX_OUTPUT, MAX_SOURCE, MAX_STEPS};
pub use error::Error;
pub(crate) use helpers::Helpers;
pub(crate) use pod::NewerFields;
pub use pod::Pod;
pub(crate) use reads::ITEM;
pub use reads::{Finding, Shape};
pub use scope::Scope;
pub use text::Text;
pub use tree::Failure;
pub(crate) use tree::{Environment, PLACEHOLDER, Schema, Tree, Type};

/// The names of all functions that a template may call.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    functions::all().map(|function| function.name)
}
