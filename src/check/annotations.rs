//! A report in the forms that put its problems on the lines of a pull request.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stackgate_model::checks::Code;

use super::diagnostic::{Placed, Report};

impl Placed {
    fn level(&self) -> &'static str {
        if self.diagnostic.is_error() { "error" } else { "warning" }
    }

    /// Returns the file's path without a leading `./`, as a repository names it.
    fn path(&self) -> &str {
        self.file.trim_start_matches("./")
    }
}

/// GitHub Actions' workflow commands, one a line.
pub fn github(report: &Report) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let command = |problem: &Placed| {
        let place = format!("file={},line={},col={}", property(problem.path()), problem.line, problem.column);
        format!("::{} {place},title={}::{}\n", problem.level(), problem.diagnostic.code, data(&problem.title()))
    };
    report.problems.iter().map(command).collect()
}

/// SARIF 2.1.0, which code scanning reads.
pub fn sarif(report: &Report) -> Value {
    let codes: BTreeSet<&str> = report.problems.iter().map(|problem| problem.diagnostic.code).collect();
    let rule = |id: &str| {
        let summary = Code::ALL.iter().find(|code| code.as_str() == id).map_or(id, |code| code.summary());
        json!({"id": id, "shortDescription": {"text": summary}})
    };
    let result = |problem: &Placed| {
        let location = json!({
            "artifactLocation": {"uri": uri(problem.path())},
            "region": {"startLine": problem.line, "startColumn": problem.column},
        });
        json!({
            "ruleId": problem.diagnostic.code,
            "level": problem.level(),
            "message": {"text": problem.title()},
            "locations": [{"physicalLocation": location}],
        })
    };
    let rules: Vec<Value> = codes.into_iter().map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "stackgate", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": report.problems.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn uri(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' | b'/' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.bytes().map(escape).collect()
}
