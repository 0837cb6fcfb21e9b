//! Where a variable's value comes from.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Map, Value};

use crate::api::{Strings, Variable};

/// The values that are written for some variables, by name.
#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    Variables(&'a BTreeMap<String, Value>),
    Properties(&'a Map<String, Value>),
}

impl<'a> Given<'a> {
    /// Returns the value given for `key`. `null` counts as not given.
    pub(super) fn get(self, key: &str) -> Option<&'a Value> {
        let value = match self {
            Self::Variables(values) => values.get(key),
            Self::Properties(values) => values.get(key),
        };
        value.filter(|value| !value.is_null())
    }

    pub(super) fn keys(self) -> Vec<&'a str> {
        match self {
            Self::Variables(values) => values.keys().map(String::as_str).collect(),
            Self::Properties(values) => values.keys().map(String::as_str).collect(),
        }
    }
}

/// The places that a value can come from, in order of precedence.
pub(super) enum Source<'a> {
    /// `key` is the variable's name, or a former one.
    Given {
        key: &'a str,
        value: &'a Value,
    },
    Stack {
        key: &'a str,
        text: &'a str,
    },
    Default(&'a Value),
}

impl<'a> Source<'a> {
    pub fn of(name: &'a str, variable: &'a Variable, given: Given<'a>, stack: Option<&'a Strings>) -> Option<Self> {
        static EMPTY_OBJECT: LazyLock<Value> = LazyLock::new(|| Map::new().into());
        for key in [name].into_iter().chain(variable.formerly.iter().map(String::as_str)) {
            if let Some(value) = given.get(key) {
                return Some(Self::Given { key, value });
            }
        }
        if let Some(key) = &variable.from_stack
            && let Some(text) = stack.and_then(|stack| stack.get(key))
        {
            return Some(Self::Stack { key, text });
        }
        match &variable.default {
            Some(default) => Some(Self::Default(default)),
            None if variable.is_group() => Some(Self::Default(&EMPTY_OBJECT)),
            None => None,
        }
    }
}
