//! How commands print: for people or for programs, in colour or not.

use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anyhow::{Context, Result};

/// The exit status of a command that could not run. clap uses it for a wrong flag too.
pub const COULD_NOT_RUN: u8 = 2;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Writes to stdout. A reader that has left, as `head` does, is no error, so the command keeps its own exit status.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// An error and its causes on one line, without those that an outer one has already quoted.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Follows `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`, and otherwise colours a terminal alone.
pub fn wants_colour(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

/// Returns untrusted text on one line, without the control characters that a terminal or a YAML parser would act on.
pub fn one_line(text: &str) -> String {
    text.trim().replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

/// Pads the cells so that the columns line up.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<[String; N]> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let pad = |cell: &str, width: usize| match width {
        0 => String::new(),
        _ => format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())),
    };
    rows.iter().map(|row| std::array::from_fn(|column| pad(&row[column], widths[column]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_printed_once() {
        let error = anyhow::anyhow!("refused").context("cannot connect: refused").context("cannot list Stacks");
        assert_eq!(causes(error.as_ref()), "cannot list Stacks: cannot connect: refused");
    }
}
