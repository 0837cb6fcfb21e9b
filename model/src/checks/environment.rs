//! References to variables. Kubernetes expands only `$(NAME)`, only in some fields, and only what is defined by then.

use std::{cell::LazyCell, collections::BTreeSet};

use k8s_openapi::api::core::v1::Container;

use super::{
    ClusterKind, Code,
    command::CommandLine,
    finding::{Finding, Findings, Place},
    namespace::{Found, Namespace},
    pod::{Pod, base_name, items, mounts, probes},
};
use crate::{
    Path,
    wording::{clip, nearest},
};

/// The variables that images usually set. A shell can expand them, but Kubernetes cannot.
const FROM_THE_IMAGE: [&str; 6] = ["PATH", "HOME", "HOSTNAME", "PYTHONPATH", "LD_LIBRARY_PATH", "CLASSPATH"];
/// The prefixes of the variables that the kubelet and well-known mutating webhooks add.
const INJECTED: [&str; 5] = ["KUBERNETES_", "AWS_", "AZURE_", "OTEL_RESOURCE_", "JOB_COMPLETION_INDEX"];
/// These frameworks expand `${NAME}` in their own settings.
const EXPANDING: [&str; 4] = ["SPRING_", "QUARKUS_", "MICRONAUT_", "LOGGING_"];

/// The names in each `$(NAME)` of a text, but for those that `$$` escapes.
pub(super) fn references(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut rest = text;
    while let Some((_, after)) = rest.split_once('$') {
        rest = after.strip_prefix('$').unwrap_or(after);
        if let Some(opened) = after.strip_prefix('(') {
            let Some((name, after)) = opened.split_once(')') else { break };
            names.push(name);
            rest = after;
        }
    }
    names
}

/// The names in each `$NAME` and `${NAME}` of a text.
fn shell_references(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('$').skip(1).map(|after| {
        let after = after.strip_prefix('{').unwrap_or(after);
        after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
    });
    names.filter(|name| !name.is_empty())
}

fn is_in_capitals(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// The variables that `envFrom` gives.
#[derive(Default)]
struct Imported {
    names: BTreeSet<String>,
    /// Whether there may be more variables, in a source that cannot be read.
    is_partial: bool,
}

fn imported(container: &Container, namespace: &Namespace<'_>) -> Imported {
    let mut imported = Imported::default();
    for source in container.env_from.iter().flatten() {
        let found = match (&source.config_map_ref, &source.secret_ref) {
            (Some(map), _) => namespace.get(ClusterKind::ConfigMap, &map.name),
            (_, Some(secret)) => namespace.get(ClusterKind::Secret, &secret.name),
            _ => Found::Unknown,
        };
        let prefix = source.prefix.as_deref().unwrap_or_default();
        match found.data() {
            Some(data) => imported.names.extend(data.keys.iter().map(|key| format!("{prefix}{key}"))),
            None => imported.is_partial = true,
        }
    }
    imported
}

/// One container's variables.
struct Environment<'a, F> {
    at: &'a Path,
    /// The names in `env`.
    own: BTreeSet<&'a str>,
    /// The variables from `envFrom`. They are looked up only when a name is not in `env`.
    imported: LazyCell<Imported, F>,
    has_service_links: bool,
}

impl<F: FnOnce() -> Imported> Environment<'_, F> {
    fn has(&self, name: &str) -> bool {
        self.own.contains(name) || self.imported.names.contains(name)
    }

    /// Whether the name may be defined by something other than `env`.
    fn may_import(&self, name: &str) -> bool {
        let is_link = self.has_service_links && (name.contains("_SERVICE_") || name.contains("_PORT"));
        is_link || INJECTED.iter().any(|start| name.starts_with(start)) || self.imported.names.contains(name)
    }

    fn lacks(&self, name: &str) -> bool {
        let could_be_imported = !name.contains(' ') && !FROM_THE_IMAGE.contains(&name);
        !(self.own.contains(name) || self.may_import(name) || (self.imported.is_partial && could_be_imported))
    }

    fn rests_on_names(&self, finding: &mut Finding) {
        finding.and(Place::names_in(&self.at.field("env"))).and(self.at.field("envFrom"));
    }

    fn report_undefined(&self, at: &Path, name: &str, findings: &mut Findings) {
        let known = self.own.iter().copied().chain(self.imported.names.iter().map(String::as_str));
        let name = clip(name, 80);
        let fix = match nearest(&name, known.filter(|known| *known != name).take(1000)) {
            Some(likely) => format!("did you mean $({likely})?"),
            None if FROM_THE_IMAGE.contains(&name.as_str()) => {
                "the image's variables are not expanded, so write the value out".to_owned()
            }
            None => format!("define it in `env`, or write $$({name}) to keep the text"),
        };
        let message = format!("$({name}) stays as it is, since the container has no such variable; {fix}");
        self.rests_on_names(findings.add(Code::VariableUndefined, at, message));
    }

    fn check_shell_references(&self, at: &Path, text: &str, findings: &mut Findings) {
        let Some(name) = shell_references(text).find(|name| FROM_THE_IMAGE.contains(name) || self.has(name)) else {
            return;
        };
        let fix = if self.has(name) { format!("write $({name})") } else { "write the value out".to_owned() };
        findings.add(Code::ShellSyntax, at, format!("only a shell would expand ${name}, and none reads this; {fix}"));
    }
}

pub(super) fn check(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        let environment = Environment {
            at: &at,
            own: container.env.iter().flatten().map(|variable| variable.name.as_str()).collect(),
            imported: LazyCell::new(|| imported(container, namespace)),
            has_service_links: pod.spec.enable_service_links != Some(false),
        };
        let line = CommandLine::of(&at, container);
        // A script may expand the variables once more.
        let expands_again = line.words.iter().any(|(_, word)| word.contains("eval ") || word.contains("envsubst"));
        check_values(&environment, container, expands_again, findings);
        check_command(&environment, &line, expands_again, findings);
        check_other_fields(&environment, container, findings);
        check_borrowed(pod, &environment, &line, findings);
    }
}

/// Finds scripts in other containers that use a config or key variable, which only the first container gets.
fn check_borrowed<F: FnOnce() -> Imported>(
    pod: &Pod<'_>,
    environment: &Environment<'_, F>,
    line: &CommandLine<'_>,
    findings: &mut Findings,
) {
    let first_at = Path::new("containers").index(0);
    let Some(first) = pod.spec.containers.first() else { return };
    if *environment.at == first_at {
        return;
    }
    for (at, script) in line.words.iter().skip(line.plain_words()) {
        let is_borrowed = |name: &&str| {
            let first_has_it = first.env.iter().flatten().any(|variable| variable.name == *name)
                || pod.config.iter().any(|(key, _)| key == name);
            // The script may set it, read it from a file, or have a fallback for it.
            let provides_it =
                [format!("{name}="), format!("{name}:"), format!("{name}-"), "source ".to_owned(), ". /".to_owned()];
            is_in_capitals(name)
                && first_has_it
                && !FROM_THE_IMAGE.contains(name)
                && environment.lacks(name)
                && !provides_it.iter().any(|sign| script.contains(sign.as_str()))
        };
        if let Some(name) = shell_references(script).take(100).find(is_borrowed) {
            let message = format!(
                "${name} is empty here, since only the first container has that variable; add it to this container's `env`"
            );
            environment.rests_on_names(findings.add(Code::VariableUndefined, at, message));
        }
    }
}

fn check_values<F: FnOnce() -> Imported>(
    environment: &Environment<'_, F>,
    container: &Container,
    expands_again: bool,
    findings: &mut Findings,
) {
    let mut earlier = BTreeSet::new();
    for (at, variable) in items(environment.at, "env", container.env.as_ref()) {
        let value = variable.value.as_deref().unwrap_or_default();
        if value.contains('$') {
            let at = at.field("value");
            let is_script =
                expands_again || value.contains('\n') || value.contains("sh -c ") || variable.name.ends_with("_CMD");
            for name in references(value).into_iter().filter(|name| !earlier.contains(name)) {
                if name == variable.name {
                    if !environment.may_import(name)
                        && (FROM_THE_IMAGE.contains(&name) || !environment.imported.is_partial)
                    {
                        environment.report_undefined(&at, name, findings);
                    }
                } else if environment.own.contains(name) && !environment.may_import(name) {
                    let message = format!(
                        "$({name}) stays as it is, since {name} is defined later; move {name} above {}",
                        variable.name
                    );
                    environment.rests_on_names(findings.add(Code::VariableOrder, &at, message));
                } else if environment.lacks(name) && (!is_script || is_in_capitals(name)) {
                    environment.report_undefined(&at, name, findings);
                }
            }
            // A name with a dot is a setting of a program such as Elasticsearch, which expands `${NAME}` too.
            let is_expanded =
                EXPANDING.iter().any(|start| variable.name.starts_with(start)) || variable.name.contains('.');
            if !is_script && !is_expanded {
                environment.check_shell_references(&at, value, findings);
            }
        }
        earlier.insert(variable.name.as_str());
    }
}

fn check_command<F: FnOnce() -> Imported>(
    environment: &Environment<'_, F>,
    line: &CommandLine<'_>,
    expands_again: bool,
    findings: &mut Findings,
) {
    let plain_words = line.plain_words();
    for (index, (at, word)) in line.words.iter().enumerate().filter(|(_, (_, word))| word.contains('$')) {
        let known = findings.0.len();
        let is_plain = index < plain_words;
        // In a script, `$(date)` is the shell's own.
        for name in references(word).into_iter().filter(|name| is_plain || is_in_capitals(name)) {
            if environment.lacks(name) {
                environment.report_undefined(at, name, findings);
            }
        }
        // Spring and its like expand `${NAME}` in arguments such as `--server.port`.
        let is_a_property =
            word.split_once("=${").is_some_and(|(flag, _)| flag.starts_with("--") && flag.contains('.'))
                && line.words.iter().any(|(_, word)| base_name(word) == "java" || word.starts_with("--spring."));
        if is_plain && !expands_again && !is_a_property {
            environment.check_shell_references(at, word, findings);
        }
        for finding in findings.0.iter_mut().skip(known) {
            finding.and(environment.at.field("command"));
        }
    }
}

/// Checks the references in fields where Kubernetes expands no variables, or only some.
fn check_other_fields<F: FnOnce() -> Imported>(
    environment: &Environment<'_, F>,
    container: &Container,
    findings: &mut Findings,
) {
    let at = environment.at;
    let mut report = |at: &Path, text: &str, is_expanded: &dyn Fn(&str) -> bool, fix: &str| {
        if let Some(name) = references(text).into_iter().find(|name| !is_expanded(name) && environment.has(name)) {
            let message = format!("Kubernetes does not expand $({name}) here; {}", fix.replace("NAME", name));
            environment.rests_on_names(findings.add(Code::VariableNotExpanded, at, message));
        }
    };
    let in_shell = "run it with [sh, -c], and write $NAME";
    let has_value = |name: &str| container.env.iter().flatten().any(|env| env.name == name && env.value_from.is_none());
    let of_probes = CommandLine::of_probes(at, container);
    for (at, word) in of_probes.iter().flat_map(|line| &line.words) {
        report(at, word, &has_value, &format!("a probe sees only variables that have a `value`, so {in_shell}"));
    }
    let of_lifecycle = CommandLine::of_lifecycle(at, container);
    for (at, word) in of_lifecycle.iter().flat_map(|line| &line.words) {
        report(at, word, &|_| false, in_shell);
    }
    for (at, probe) in probes(at, container) {
        let Some(get) = &probe.http_get else { continue };
        let at = at.field("httpGet");
        report(&at.field("path"), get.path.as_deref().unwrap_or_default(), &|_| false, "write the value out");
        for (at, header) in items(&at, "httpHeaders", get.http_headers.as_ref()) {
            report(&at, &header.value, &|_| false, "write the value out, or use an exec probe");
        }
    }
    for (at, mount) in mounts(at, container) {
        report(&at.field("subPath"), mount.sub_path.as_deref().unwrap_or_default(), &|_| false, "use subPathExpr");
        report(&at.field("mountPath"), &mount.mount_path, &|_| false, "write the value out");
    }

    for (at, mount) in mounts(at, container) {
        for name in references(mount.sub_path_expr.as_deref().unwrap_or_default()) {
            if environment.lacks(name) {
                environment.report_undefined(&at.field("subPathExpr"), name, findings);
            }
        }
    }
    for line in of_probes.iter().chain(&of_lifecycle) {
        for (index, (_, word)) in line.words.iter().enumerate().take(line.plain_words()) {
            let is_whole_word = |name: &str| is_in_capitals(name) && word.strip_prefix('$') == Some(name);
            if let Some(name) = shell_references(word).find(|name| environment.has(name) || is_whole_word(name)) {
                let message = format!("only a shell would expand ${name}, and none reads this; run it with [sh, -c]");
                line.report(Code::ShellSyntax, index, message, findings);
            }
        }
    }
}
