//! Command lines. Kubernetes runs them without a shell, and passes each item as one argument.

use k8s_openapi::api::core::v1::Container;

use super::{
    Code,
    finding::{EACH, Findings, Place},
    images::repository,
    pod::{Pod, base_name, command_line, is_init, items, probes},
};
use crate::{Path, wording::quoted};

const SHELLS: [&str; 6] = ["sh", "bash", "ash", "dash", "zsh", "ksh"];
/// What follows one of these flags is a program in some language, and not an argument.
const SCRIPT_FLAGS: [&str; 7] = ["-c", "-e", "-r", "--command", "--eval", "-Command", "/c"];
const PROGRAMS: [&str; 20] = [
    "sh",
    "bash",
    "npm",
    "npx",
    "yarn",
    "node",
    "python",
    "python3",
    "java",
    "dotnet",
    "bundle",
    "rails",
    "php",
    "gunicorn",
    "uvicorn",
    "celery",
    "nginx",
    "sleep",
    "redis-server",
    "flask",
];
const OPERATORS: [&str; 9] = ["&&", "||", "|", ">", ">>", "<", "2>&1", "&", ">/dev/null"];
const FILE_PROGRAMS: [&str; 7] = ["cp", "mv", "rm", "chown", "chmod", "ls", "cat"];
/// The programs that do their work and exit.
const SHORT_PROGRAMS: [&str; 9] = ["echo", "printf", "true", "date", "mkdir", "touch", "cp", "chown", "chmod"];
/// The shell built-ins, which do not exist as programs.
const BUILTINS: [&str; 4] = ["cd", "export", "source", "exec"];
/// The init programs, which run the word after them, or after `--`, as a program.
const INITS: [&str; 2] = ["tini", "dumb-init"];
/// The images of helpers that run until they are stopped.
const PROXIES: [&str; 8] =
    ["cloud-sql-proxy", "gce-proxy", "proxyv2", "envoy", "fluent-bit", "fluentd", "oauth2-proxy", "pgbouncer"];

/// A command and its arguments.
pub(super) struct CommandLine<'a> {
    pub words: Vec<(Path, &'a str)>,
    /// Whether the first word is the program. If not, the image's entrypoint is.
    has_program: bool,
    /// The fields that hold the words.
    fields: Vec<Path>,
}

impl<'a> CommandLine<'a> {
    pub fn of(at: &Path, container: &'a Container) -> Self {
        let has_program = container.command.as_ref().is_some_and(|command| !command.is_empty());
        Self { words: command_line(at, container), has_program, fields: vec![at.field("command"), at.field("args")] }
    }

    fn exec(at: &Path, command: Option<&'a Vec<String>>) -> Self {
        let at = at.field("exec");
        let words = items(&at, "command", command).map(|(at, word)| (at, word.as_str())).collect();
        Self { words, has_program: true, fields: vec![at] }
    }

    pub fn of_probes(at: &Path, container: &'a Container) -> Vec<Self> {
        let probes = probes(at, container).into_iter();
        probes.filter_map(|(at, probe)| Some(Self::exec(&at, probe.exec.as_ref()?.command.as_ref()))).collect()
    }

    pub fn of_lifecycle(at: &Path, container: &'a Container) -> Vec<Self> {
        let Some(lifecycle) = &container.lifecycle else { return Vec::new() };
        let mut lines = Vec::new();
        for (field, hook) in [("postStart", &lifecycle.post_start), ("preStop", &lifecycle.pre_stop)] {
            if let Some(exec) = hook.as_ref().and_then(|hook| hook.exec.as_ref()) {
                lines.push(Self::exec(&at.field("lifecycle").field(field), exec.command.as_ref()));
            }
        }
        lines
    }

    fn word(&self, index: usize) -> &'a str {
        self.words.get(index).map_or("", |(_, word)| word)
    }

    /// Returns the index of the script that a shell is given with `-c`. The index is past the end if the script is
    /// missing.
    fn shell_script(&self) -> Option<usize> {
        let shell = self.words.iter().position(|(_, word)| SHELLS.contains(&base_name(word)))?;
        let mut has_flag = false;
        for index in shell + 1..self.words.len() {
            let word = self.word(index);
            let is_flag = word.starts_with(['-', '+']) && !word.contains(char::is_whitespace);
            let is_option_name = self.word(index - 1).starts_with(['-', '+']) && self.word(index - 1).ends_with('o');
            if !is_flag && !is_option_name {
                return has_flag.then_some(index);
            }
            has_flag |= is_flag && !word.starts_with("--") && word.contains('c');
        }
        has_flag.then_some(self.words.len())
    }

    /// How many words come before any script. Only those reach a program as they are written.
    pub fn plain_words(&self) -> usize {
        let is_script = |index: &usize| {
            let word = self.word(*index);
            let follows_flag = *index > 0 && SCRIPT_FLAGS.contains(&self.word(index - 1));
            word.contains('\n') || (follows_flag && word.contains(char::is_whitespace))
        };
        self.shell_script().or_else(|| (0..self.words.len()).find(is_script)).unwrap_or(self.words.len())
    }

    /// The program and its arguments, looking into a script that is a single command.
    pub fn simple_command(&self) -> Vec<&'a str> {
        let Some(script) = self.shell_script().map(|index| self.word(index).trim()) else {
            return if self.has_program { self.words.iter().map(|(_, word)| *word).collect() } else { Vec::new() };
        };
        if script.contains([';', '&', '|', '\n', '`']) {
            return Vec::new();
        }
        script.trim_start_matches("exec ").split_whitespace().collect()
    }

    /// Adds a finding about one word. It also depends on the words before, which decide that word's meaning.
    pub fn report(&self, code: Code, index: usize, message: String, findings: &mut Findings) {
        let Some((at, _)) = self.words.get(index) else { return };
        let finding = findings.add(code, at, message);
        for (at, _) in self.words.iter().take(index.min(4)) {
            finding.and(at);
        }
        if let [command, _] = &self.fields[..] {
            finding.and(command.index(0));
        }
    }

    /// Adds a finding that depends on all the words.
    fn report_whole(&self, code: Code, index: usize, message: String, findings: &mut Findings) {
        let Some((at, _)) = self.words.get(index) else { return };
        let finding = findings.add(code, at, message);
        for field in &self.fields {
            finding.and(field);
        }
    }
}

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        let main = CommandLine::of(&at, container);
        check_lifetime(pod, &at, container, &main, findings);
        check_background(pod, &at, &main, findings);
        let others = [CommandLine::of_probes(&at, container), CommandLine::of_lifecycle(&at, container)];
        for line in [&main].into_iter().chain(others.iter().flatten()) {
            if !check_program(line, findings) {
                check_script(line, findings);
                check_arguments(line, &at, container, findings);
            }
        }
    }
    if pod.kind.runs_to_completion() {
        for (index, container) in pod.spec.containers.iter().enumerate().skip(1) {
            let name = base_name(repository(container.image.as_deref().unwrap_or_default()));
            let is_told_to_quit =
                container.args.iter().chain(&container.command).flatten().any(|word| word.contains("quit"));
            if PROXIES.contains(&name) && !is_told_to_quit && pod.spec.share_process_namespace != Some(true) {
                let message = format!(
                    "{name} never exits, so the Job never completes; move it to initContainers, with restartPolicy: Always"
                );
                let at = Path::new("containers").index(index);
                findings.add(Code::NeverExits, at.field("image"), message).and(at.field("args").index(EACH));
            }
        }
    }
}

/// Returns true if the first word cannot be a program.
fn check_program(line: &CommandLine<'_>, findings: &mut Findings) -> bool {
    let program = line.word(0).trim();
    if line.has_program && program.starts_with('-') {
        let message =
            format!("{} is a flag, but `command` replaces the image's program; put flags in `args`", quoted(program));
        line.report(Code::CommandNotFound, 0, message, findings);
        return true;
    }
    if let Some((index, fault)) = no_program(line) {
        line.report(Code::CommandNotFound, index, format!("{} {fault}", quoted(line.word(index))), findings);
        return true;
    }
    let Some((first, rest)) = program.split_once(char::is_whitespace) else { return false };
    let fix = format!("give each word an item of its own, as in [{first:?}, ...], or run it with [sh, -c]");
    // A path may have a space in it, as in "/opt/My App/run".
    let is_path = first.contains(['/', '\\']);
    let has_arguments = rest.split_whitespace().any(|word| word.starts_with(['-', '/', '&', '|', '$']));
    if line.has_program && !first.starts_with("$(") && (!is_path || has_arguments) {
        line.report(
            Code::CommandNotFound,
            0,
            format!("{} is taken whole as the name of a program; {fix}", quoted(program)),
            findings,
        );
        return true;
    }
    let is_suspect = if line.has_program { !rest.contains(['/', '\\']) } else { PROGRAMS.contains(&base_name(first)) };
    if is_suspect {
        line.report(Code::ArgumentSplit, 0, format!("{} is passed as one word; {fix}", quoted(program)), findings);
    }
    is_suspect
}

/// Finds a word that is in a program's position but cannot be a program. Returns its index, and the reason as the rest
/// of a sentence.
fn no_program(line: &CommandLine<'_>) -> Option<(usize, &'static str)> {
    let program = line.word(0);
    if !line.has_program {
        return None;
    }
    let starts_with_a_program =
        |word: &str, separator| word.split_once(separator).is_some_and(|(first, _)| PROGRAMS.contains(&first));
    if BUILTINS.contains(&program) {
        return Some((0, "is built into the shell, and none runs this command; run it with [sh, -c] and one string"));
    }
    if program.split_once('=').is_some_and(|(name, _)| !name.contains(['/', ' ', '$'])) {
        return Some((0, "is taken as the name of a program, since only a shell sets variables so; move it to `env`"));
    }
    if starts_with_a_program(program, ',') {
        return Some((0, "is taken whole as the name of a program; give each word an item of its own"));
    }
    if program.ends_with('\n') && !program.trim().contains(char::is_whitespace) {
        return Some((0, "ends in a line break, which becomes part of the program's name; write |- in place of |"));
    }
    let wrapped = if line.word(1) == "--" { 2 } else { 1 };
    if INITS.contains(&base_name(program)) && starts_with_a_program(line.word(wrapped), ' ') {
        return Some((wrapped, "is taken whole as the name of a program; give each word an item of its own"));
    }
    None
}

fn check_script(line: &CommandLine<'_>, findings: &mut Findings) {
    let Some(index) = line.shell_script() else {
        if SHELLS.contains(&base_name(line.word(0))) && line.word(1).trim().contains(char::is_whitespace) {
            let message = "the shell takes this for the name of a file; put -c before it, as an item of its own";
            line.report(Code::ShellScript, 1, message.to_owned(), findings);
        }
        return;
    };
    let script = line.word(index);
    let reads_arguments = ["$0", "$1", "$@", "$*", "${0", "${1", "${@", "${*"].iter().any(|name| script.contains(name));
    if index == line.words.len() {
        line.report_whole(
            Code::ShellScript,
            index - 1,
            "no script follows -c; add it as the next item".to_owned(),
            findings,
        );
    } else if index + 1 < line.words.len()
        && !reads_arguments
        && !["--", "sh", "bash", "_"].contains(&line.word(index + 1))
        // `su` has the user's name last.
        && base_name(line.word(0)) != "su"
    {
        let message = format!(
            "the shell runs only the one item after -c, and ignores {}; join them in one string",
            quoted(line.word(index + 1))
        );
        line.report(Code::ShellScript, index + 1, message, findings);
    } else if script.contains("\r\n") {
        line.report(
            Code::ShellScript,
            index,
            "has Windows line ends, which a shell takes as text; use LF".to_owned(),
            findings,
        );
    }
}

fn check_arguments(line: &CommandLine<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    const NO_SHELL: &str = "no shell runs this command";
    let program = base_name(line.word(0));
    // Redis joins its arguments and splits them again.
    let image = container.image.as_deref().unwrap_or_default();
    let splits_again = ["redis", "valkey"].iter().any(|name| image.contains(name) || program.contains(name));
    for index in 0..line.plain_words() {
        let word = line.word(index);
        let shown = quoted(word);
        let (flag, value) = word.split_once('=').unwrap_or((word, ""));
        let is_quoted =
            ['"', '\''].iter().any(|quote| value.len() > 1 && value.starts_with(*quote) && value.ends_with(*quote));
        let has_second_flag = value.contains(" --") && !value.starts_with(['-', '"', '\'']) && !flag.contains("arg");
        let is_a_separator = index > 0 && ["delim", "sep"].iter().any(|name| line.word(index - 1).contains(name));
        let (code, message) = if OPERATORS.contains(&word) && !is_a_separator {
            (
                Code::ShellSyntax,
                format!("{NO_SHELL}, so {shown} is passed as text; run it with [sh, -c] and one string"),
            )
        } else if word.starts_with("~/") || (word.contains('*') && FILE_PROGRAMS.contains(&program)) {
            (
                Code::ShellSyntax,
                format!("{NO_SHELL}, so {shown} is not expanded; write it out, or run it with [sh, -c]"),
            )
        } else if word.starts_with("--") && is_quoted {
            (Code::ShellSyntax, format!("{NO_SHELL}, so the quotes become part of the value of {flag}; remove them"))
        } else if word.starts_with(['\u{2013}', '\u{2014}']) {
            (Code::ArgumentSplit, format!("{shown} begins with a typographic dash; write - or --"))
        } else if word.starts_with("--") && (flag.trim_end().contains(' ') || has_second_flag) && !splits_again {
            (
                Code::ArgumentSplit,
                format!("{shown} is passed as one argument; give each word an item of its own, or write --flag=value"),
            )
        } else {
            continue;
        };
        line.report(code, index, message, findings);
        if code == Code::ArgumentSplit
            && let Some(finding) = findings.0.last_mut()
        {
            finding.and(Place::ImageName(at.clone()));
        }
    }
}

/// A workload's container must keep running. An init container must end, and so must a Job's.
fn check_lifetime(pod: &Pod<'_>, at: &Path, container: &Container, line: &CommandLine<'_>, findings: &mut Findings) {
    let command = line.simple_command();
    let Some((program, arguments)) = command.split_first() else { return };
    let program = base_name(program);
    let never_ends = match program {
        "sleep" => arguments == ["infinity"] || arguments == ["inf"],
        "tail" if arguments.iter().any(|argument| argument.starts_with("--pid")) => false,
        "tail" => arguments.iter().any(|argument| ["-f", "-F"].contains(argument)),
        _ => false,
    };
    let is_main = at.starts_with(&Path::new("containers"));
    let (code, message) = if never_ends && is_init(at, container) {
        (
            Code::NeverExits,
            "never exits, so the containers after it never start; for a sidecar, set restartPolicy: Always",
        )
    } else if never_ends && is_main && pod.kind.runs_to_completion() {
        (
            Code::NeverExits,
            "never exits, so the Job never completes; for a sidecar, use initContainers with restartPolicy: Always",
        )
    } else if SHORT_PROGRAMS.contains(&program) && is_main && !pod.kind.runs_to_completion() {
        (
            Code::ExitsAtOnce,
            "exits at once, and would be restarted for ever; move it to initContainers, or use the kind Job",
        )
    } else {
        return;
    };
    let Some((word_at, _)) = line.words.first() else { return };
    let finding = findings.add(code, word_at, format!("{program} {message}"));
    finding.and(at.field("command")).and(at.field("args")).and(at.field("restartPolicy"));
}

/// A container ends with its first process, and takes along whatever that has left in the background.
fn check_background(pod: &Pod<'_>, at: &Path, line: &CommandLine<'_>, findings: &mut Findings) {
    if pod.kind.runs_to_completion() || !at.starts_with(&Path::new("containers")) {
        return;
    }
    let Some(index) = line.shell_script() else { return };
    let script = line.word(index).trim();
    // Something earlier in a longer script may keep running.
    if script.ends_with('&') && !script.trim_end_matches('&').contains([';', '&', '\n']) {
        let message = "puts its program in the background and exits, which ends the container; remove the &";
        line.report_whole(Code::ExitsAtOnce, index, message.to_owned(), findings);
    }
}
