//! A schedule that is valid, and runs far more often than was meant.

use super::{
    Code,
    finding::{Findings, Place},
};

pub(super) fn check(schedule: &str, findings: &mut Findings) {
    if let ["*", hour, rest @ ..] = &schedule.split_whitespace().collect::<Vec<_>>()[..]
        && (hour.parse::<u8>().is_ok() || hour.starts_with("*/"))
    {
        let message =
            format!("runs in every minute of those hours; to run once in each, write \"0 {hour} {}\"", rest.join(" "));
        findings.add(Code::Schedule, Place::template("spec.runtime.schedule"), message);
    }
}
