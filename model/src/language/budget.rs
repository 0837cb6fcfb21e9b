//! The limits, and what one plan has used of them.

use gotmpl::Value;

use super::Error;

/// The bytes of one template string.
pub const MAX_SOURCE: usize = 64 << 10;
/// The nesting of blocks, parentheses, template calls and values.
pub const MAX_DEPTH: usize = 64;
/// The bytes that one plan may render, and that any string on the way may hold.
pub const MAX_OUTPUT: usize = 1 << 20;
/// The steps of one plan.
pub const MAX_STEPS: usize = 200_000;

/// Handling this many bytes counts as one step, so that the step limit bounds time and memory as well as loops.
const STEP: usize = 64;
/// The cost, in bytes of work, of creating an item of a list or map (`MADE`) and of visiting one (`SEEN`).
const MADE: usize = 32;
const SEEN: usize = 4;

/// The steps and output of one plan.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    work: usize,
    output: usize,
    /// How many lists and maps were printed as Go does, `[a b]`, which cannot be read back.
    pub(crate) go_style: usize,
}

impl Budget {
    /// Whether a limit was passed, so that every further render would fail in the same way.
    pub fn exhausted(&self) -> bool {
        self.check().is_err()
    }

    fn check(&self) -> Result<(), Error> {
        if self.output > MAX_OUTPUT {
            Err(Error::plain("rendering passes the limit of 1 MiB of output; render less"))
        } else if self.work > MAX_STEPS * STEP {
            Err(Error::plain("rendering passes the limit of 200,000 steps; loop less, or over smaller values"))
        } else {
            Ok(())
        }
    }

    pub(super) fn steps(&mut self, steps: usize) -> Result<(), Error> {
        self.bytes(steps.saturating_mul(STEP))
    }

    /// Counts bytes that a function reads or makes.
    pub(super) fn bytes(&mut self, bytes: usize) -> Result<(), Error> {
        self.work = self.work.saturating_add(bytes);
        self.check()
    }

    /// Counts the items of a list or map, before it is made.
    pub(super) fn items(&mut self, items: usize) -> Result<(), Error> {
        self.bytes(items.saturating_mul(MADE))
    }

    pub(super) fn output(&mut self, bytes: usize) -> Result<(), Error> {
        self.output = self.output.saturating_add(bytes);
        self.check()
    }

    /// Fails if a string of this length would exceed the output limit. Call it before building the string.
    pub(super) fn room_for(&mut self, length: usize) -> Result<(), Error> {
        if length > MAX_OUTPUT { self.output(length) } else { Ok(()) }
    }

    /// Counts a walk over a value and bounds its depth, so that it is safe to recurse into. A value that holds
    /// another many times over is counted as often.
    pub(super) fn walk(&mut self, value: &Value) -> Result<(), Error> {
        self.walk_within(value, MAX_DEPTH)
    }

    fn walk_within(&mut self, value: &Value, room: usize) -> Result<(), Error> {
        self.bytes(SEEN)?;
        match value {
            Value::List(_) | Value::Map(_) if room == 0 => Err(too_deep("a value is")),
            Value::List(items) => items.iter().try_for_each(|item| self.walk_within(item, room - 1)),
            Value::Map(entries) => entries.values().try_for_each(|item| self.walk_within(item, room - 1)),
            _ => Ok(()),
        }
    }
}

pub(super) fn too_deep(resolved: &str) -> Error {
    Error::plain(format!("{resolved} nested past the limit of {MAX_DEPTH} deep; nest less"))
}

/// A string that a function builds, which cannot outgrow the limits.
pub(super) struct Buffer<'a> {
    text: String,
    pub budget: &'a mut Budget,
}

impl<'a> Buffer<'a> {
    pub fn new(budget: &'a mut Budget) -> Self {
        Self { text: String::new(), budget }
    }

    pub fn push(&mut self, piece: &str) -> Result<(), Error> {
        self.repeat(piece, 1)
    }

    pub fn repeat(&mut self, piece: &str, times: usize) -> Result<(), Error> {
        let length = piece.len().saturating_mul(times);
        self.budget.room_for(self.text.len().saturating_add(length))?;
        self.budget.bytes(length.max(1))?;
        self.text.extend(std::iter::repeat_n(piece, times));
        Ok(())
    }

    pub fn finish(self) -> String {
        self.text
    }
}
