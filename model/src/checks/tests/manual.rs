//! `docs/checks.md` lists every code, and its examples are true.

use super::compare;
use crate::checks::{Code, Severity};

const MANUAL: &str = include_str!("../../../../docs/checks.md");
/// These come from the API server or from outside the checks, so their entries have no example to run here.
const WITHOUT_EXAMPLE: [Code; 6] =
    [Code::Preflight, Code::PreflightWarning, Code::Input, Code::Invalid, Code::Waiting, Code::Notice];

/// The lines of a diff without those that begin with `dropped`.
fn side(diff: &str, dropped: char) -> String {
    let lines: Vec<&str> = diff.lines().filter(|line| !line.starts_with(dropped)).map(|line| &line[1..]).collect();
    lines.join("\n")
}

#[test]
fn each_code_has_an_entry_whose_mistake_gives_it_and_whose_fix_does_not() {
    let entries: Vec<(&str, &str)> =
        MANUAL.split("\n### ").skip(1).map(|entry| entry.split_once("\n\n").unwrap()).collect();
    let codes: Vec<&str> = Code::ALL.iter().map(|code| code.as_str()).collect();
    assert_eq!(entries.iter().map(|(heading, _)| *heading).collect::<Vec<_>>(), codes);

    let mut faults = Vec::new();
    for (code, (name, text)) in Code::ALL.iter().zip(entries) {
        let severity = if code.severity() == Severity::Predicted { Severity::Error } else { code.severity() };
        assert!(text.starts_with(&format!("**{severity:?}.** {}\n", code.summary())), "{name}: {text}");
        if !WITHOUT_EXAMPLE.contains(code) {
            let (_, rest) = text.split_once("```diff\n").unwrap_or_else(|| panic!("{name} has no example"));
            let (diff, _) = rest.split_once("```").unwrap();
            faults.extend(compare(name, &side(diff, '+'), &side(diff, '-')));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
