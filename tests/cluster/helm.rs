//! The template language against real Helm, on the expressions of `helm.txt`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use base64::Engine;
use serde_json::{Value, json};
use stackgate_harness::{Tool, Tools};
use stackgate_model::language::{Budget, Error, Scope, Text, function_names};

const CASES: &str = include_str!("helm.txt");

fn values() -> Value {
    json!({
        "name": "web", "padded": " \t a b \n", "blank": "", "unicode": "Größe ✓", "lines": "one\ntwo\n",
        "tricky": "a\"b'c\\d <e> & $(F) {{ .G }}", "control": "\u{1}\t\r\u{7f}\u{a0}\u{200b}\u{2028}😀",
        "replicas": 3, "zero": 0, "negative": -7, "million": 1_000_000, "digits": "42",
        "half": 0.5, "tiny": 0.000_012_5, "large": 1_234_567.5, "yes": true, "no": false, "null": null,
        "words": ["b", "a", "c"], "numbers": [1, 2, 3], "none": [], "nothing": {},
        "labels": {"tier": "front", "app": "shop", "example.com/team": "a"},
        "shards": [{"name": "a", "replicas": 2}, {"name": "b", "replicas": 5}, {"name": "c"}],
        "zones": {"east": {"pools": {"big": 2, "small": 1}}, "west": {"pools": {"big": 4}}},
        "metrics": {"enabled": true, "port": 9090}, "backup": {"enabled": false},
        "long": "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor incididunt ut \
                 labore et dolore magna aliqua. Ut enim ad minim veniam, quis nostrud exercitation ullamco laboris",
    })
}

struct Case {
    source: &'static str,
    /// What follows `=>`.
    ours: &'static str,
}

fn section(name: &str) -> Vec<Case> {
    let lines = CASES.lines().skip_while(|line| *line != format!("[{name}]")).skip(1);
    let lines =
        lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let cases: Vec<Case> = lines
        .map(|line| line.split_once(" => ").unwrap_or((line, "")))
        .map(|(source, ours)| Case { source, ours })
        .collect();
    assert!(!cases.is_empty(), "helm.txt has no section {name}");
    cases
}

fn ours(case: &Case) -> Result<String, Error> {
    Text::compile(case.source)?.render(&Scope::new(json!({"Values": values()})), &mut Budget::default())
}

fn write_chart(chart: &Path, templates: impl IntoIterator<Item = (String, String)>) {
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: oracle\nversion: 1.0.0\n").unwrap();
    // YAML does not allow these two raw.
    let values = values().to_string().replace('\u{7f}', "\\u007f").replace('\u{2028}', "\\u2028");
    fs::write(chart.join("values.yaml"), values).unwrap();
    for (name, text) in templates {
        fs::write(chart.join("templates").join(name), text).unwrap();
    }
}

/// The templates of a chart that renders each case into a ConfigMap, in base64 so that YAML cannot alter it.
fn templates(cases: &[Case]) -> Vec<(String, String)> {
    let mut manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: results}\ndata:\n".to_owned();
    for number in 0..cases.len() {
        let include = format!(r#"include "oracle/templates/_{number}.tpl" . | replace "<no value>" """#);
        writeln!(manifest, "  c{number}: {{{{ {include} | b64enc | quote }}}}").unwrap();
    }
    let partials = cases.iter().enumerate().map(|(number, case)| (format!("_{number}.tpl"), case.source.to_owned()));
    partials.chain([("results.yaml".to_owned(), manifest)]).collect()
}

fn helm(folder: &Path, arguments: impl IntoIterator<Item = String>) -> Output {
    let helm = Tools::from_env().unwrap().fetch(Tool::Helm).unwrap();
    Command::new(helm).args(arguments).current_dir(folder).env_clear().env("HOME", folder).output().unwrap()
}

/// What one run of `helm template` makes of all the cases.
fn helm_renders(cases: &[Case]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    write_chart(&folder.path().join("chart"), templates(cases));
    let output = helm(folder.path(), ["template", "./chart"].map(String::from));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let manifest: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
    let decode =
        |number| base64::prelude::BASE64_STANDARD.decode(manifest["data"][format!("c{number}")].as_str()?).ok();
    (0..cases.len()).map(|number| String::from_utf8(decode(number).unwrap()).unwrap()).collect()
}

/// `helm template` stops at its first error. `helm lint` runs the same engine on many charts in one go.
fn assert_helm_refuses(cases: &[Case]) {
    let folder = tempfile::tempdir().unwrap();
    let sound = Case { source: "{{ .Values.name }}", ours: "" };
    for (number, case) in cases.iter().chain([&sound]).enumerate() {
        write_chart(&folder.path().join(number.to_string()), templates(std::slice::from_ref(case)));
    }
    let charts = (0..=cases.len()).map(|number| number.to_string());
    let output = helm(folder.path(), ["lint".to_owned()].into_iter().chain(charts));
    let report = String::from_utf8_lossy(&output.stdout);
    let refused: BTreeMap<usize, bool> = report
        .split("==> Linting ")
        .skip(1)
        .map(|part| (part.lines().next().unwrap().parse().unwrap(), part.contains("[ERROR] templates/")))
        .collect();
    assert!(!refused[&cases.len()], "Helm refuses even a sound chart: {report}");
    assert_none(
        cases.iter().enumerate().filter(|(number, _)| !refused[number]).map(|(_, case)| case.source.to_owned()),
    );
}

#[track_caller]
fn assert_none(surprises: impl IntoIterator<Item = String>) {
    let surprises: Vec<String> = surprises.into_iter().collect();
    assert!(surprises.is_empty(), "{} cases are not as helm.txt says:\n{}", surprises.len(), surprises.join("\n"));
}

/// Holds our result and Helm's against each other.
#[track_caller]
fn assert_each(cases: &[Case], holds: impl Fn(&Case, &Result<String, Error>, &str) -> bool) {
    assert_none(cases.iter().zip(helm_renders(cases)).filter_map(|(case, helms)| {
        let ours = ours(case);
        (!holds(case, &ours, &helms)).then(|| format!("{}\n  ours: {ours:?}\n  Helm: {helms:?}", case.source))
    }));
}

#[test]
fn expressions_render_as_in_helm() {
    let cases = section("same");
    assert!(cases.len() >= 150, "{}", cases.len());
    assert_each(&cases, |_, ours, helms| ours.as_deref() == Ok(helms));
}

#[test]
fn what_helm_refuses_is_refused() {
    let cases = section("both refuse");
    assert_none(cases.iter().filter_map(|case| match ours(case) {
        Err(error) if !case.ours.is_empty() && error.to_string().contains(case.ours) => None,
        other => Some(format!("{}\n  ours: {other:?}", case.source)),
    }));
    assert_helm_refuses(&cases);
}

#[test]
fn fail_and_required_stop_helm_template_with_the_same_message() {
    // `helm lint` lets these two pass, so each takes a run of its own.
    for case in section("both stop") {
        let folder = tempfile::tempdir().unwrap();
        write_chart(&folder.path().join("chart"), templates(std::slice::from_ref(&case)));
        let output = helm(folder.path(), ["template", "./chart"].map(String::from));
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(case.ours));
        assert_eq!(ours(&case).unwrap_err().to_string(), case.ours);
    }
}

#[test]
fn unlike_in_helm_a_whole_number_is_one() {
    assert_each(&section("whole number"), |case, ours, helms| ours.as_deref() == Ok(case.ours) && helms != case.ours);
}

#[test]
fn unlike_in_helm_an_empty_list_stays_a_list() {
    assert_each(&section("empty list"), |case, ours, helms| ours.as_deref() == Ok(case.ours) && helms == "null");
}

#[test]
fn unlike_in_helm_a_missing_item_is_not_printed() {
    assert_each(&section("missing item"), |_, ours, helms| {
        helms.contains("nil") && ours.as_ref().is_err_and(|error| error.to_string().contains("a missing value"))
    });
}

#[test]
fn unlike_in_helm_using_a_missing_value_is_an_error_that_names_it() {
    assert_each(&section("missing value"), |case, ours, _| {
        ours.as_ref().is_err_and(|e| e.missing() == Some(case.ours))
    });
}

#[test]
fn unlike_in_helm_a_parent_may_be_missing_and_a_whole_number_is_an_integer() {
    let cases = section("only Helm refuses");
    assert_none(cases.iter().filter_map(|case| match ours(case) {
        Ok(text) if text == case.ours => None,
        other => Some(format!("{}\n  ours: {other:?}", case.source)),
    }));
    assert_helm_refuses(&cases);
}

#[test]
fn unlike_in_helm_no_function_hides_an_error() {
    assert_each(&section("only we refuse"), |case, ours, _| {
        ours.as_ref().is_err_and(|error| error.to_string().contains(case.ours))
    });
}

#[test]
fn every_function_that_helm_has_is_compared() {
    let sources = ["same", "both refuse", "both stop"].into_iter().flat_map(section).map(|case| case.source);
    let words: BTreeSet<&str> = sources.flat_map(|source| source.split([' ', '(', ')'])).collect();
    assert_eq!(
        function_names().filter(|name| !words.contains(name)).collect::<Vec<_>>(),
        ["sub1", "shellQuote", "condition"]
    );
}
