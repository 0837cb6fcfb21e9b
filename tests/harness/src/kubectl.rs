//! Changes as users make them, through the real kubectl.

use std::{
    env, fmt,
    io::Write,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use crate::{cluster::Cluster, offline::ClusterOnly, tools::Tool};

/// How a command ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    /// Runs kubectl, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.try_kubectl(args, "").succeeded().stdout
    }

    /// Runs kubectl with the given input.
    pub fn try_kubectl(&self, args: &[&str], stdin: &str) -> Output {
        Output::of(self.command(Tool::Kubectl.path()).args(args), stdin)
    }

    /// `kubectl apply` with further flags, such as `--server-side` or `--dry-run=server`. The YAML may be indented.
    pub fn apply(&self, yaml: &str, flags: &[&str]) -> Output {
        self.try_kubectl(&[&["apply", "-f=-"], flags].concat(), &dedent(yaml))
    }

    /// `kubectl apply` must succeed. Returns its warnings.
    #[track_caller]
    pub fn accepts(&self, yaml: &str) -> Vec<String> {
        self.apply(yaml, &[]).succeeded().warnings()
    }

    /// `kubectl apply` must fail with a problem at exactly `path` whose message has `message_part`. Returns the
    /// whole denial. `stackgate check` must refuse there too.
    #[track_caller]
    pub fn rejects(&self, yaml: &str, path: &str, message_part: &str) -> String {
        let denial = self.apply(yaml, &[]).denied(path, message_part);
        self.compare_with_check(&dedent(yaml), path, &denial, None);
        denial
    }

    /// Like [`rejects`](Self::rejects), for a refusal that `stackgate check` cannot make.
    #[track_caller]
    pub fn rejects_in_cluster(&self, reason: ClusterOnly, yaml: &str, path: &str, message_part: &str) -> String {
        let denial = self.apply(yaml, &[]).denied(path, message_part);
        self.compare_with_check(&dedent(yaml), path, &denial, Some(reason));
        denial
    }

    /// Runs the first block of commands under a heading of a page of the manual, in that folder.
    #[track_caller]
    pub fn follow(&self, page: &str, heading: &str, folder: &Path) {
        let (_, section) = page.split_once(&format!("# {heading}\n")).expect("the heading");
        let commands = section.split("```").nth(1).and_then(|block| block.strip_prefix("sh\n")).expect("commands");
        let tools = [Tool::Kubectl, Tool::Helm].map(|tool| tool.path().parent().expect("a folder").to_owned());
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(tools.into_iter().chain(env::split_paths(&path))).expect("a PATH");
        // The manual cannot count on the context's namespace.
        let mut shell = self.within("default").command("timeout");
        shell.args(["5m", "bash", "-euo", "pipefail", "-c", commands]).env("PATH", path).current_dir(folder);
        Output::of(&mut shell, "").succeeded();
    }
}

impl Output {
    /// Runs any command to its end.
    pub fn of(command: &mut Command, stdin: impl AsRef<[u8]>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        let (mut pipe, input) = (child.stdin.take().expect("stdin is piped"), stdin.as_ref());
        let output = thread::scope(|scope| {
            // The command is free not to read it all.
            scope.spawn(move || drop(pipe.write_all(input)));
            child.wait_with_output().expect("read a command's output")
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { command: line, code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn success(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts success.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.success(), "{self}");
        self
    }

    /// The API server's warnings, without kubectl's prefix.
    pub fn warnings(&self) -> Vec<String> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("Warning: ")).map(str::to_owned).collect()
    }

    /// Asserts what [`Cluster::rejects`] does, and returns the whole denial.
    #[track_caller]
    pub fn denied(&self, path: &str, message_part: &str) -> String {
        assert!(!self.success(), "expected a denial at {path}, but {self}");
        // Before a failed update's error, kubectl echoes the patch. That is the user's own text, not the denial.
        let error = self.stderr.split_once("\nfor: \"STDIN\": ").map_or(self.stderr.as_str(), |(_, error)| error);
        let denial = error.lines().filter(|line| !line.starts_with("Warning: ")).collect::<Vec<_>>().join("\n");
        assert!(
            has_problem(&denial, path, message_part),
            "expected a problem at {path} that says {message_part:?}, but the denial is:\n{denial}"
        );
        denial
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = self.code.map_or_else(|| "was killed".to_owned(), |code| format!("exited with {code}"));
        write!(f, "`{}` {ending}:\n{}{}", self.command, self.stdout, self.stderr)
    }
}

/// A problem runs from `path: ` to the line on which the next one starts.
fn has_problem(denial: &str, path: &str, message_part: &str) -> bool {
    denial.match_indices(&format!("{path}: ")).any(|(start, _)| {
        let whole_path = denial[..start].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '[');
        let rest = &denial[start..];
        let end = ["\n* ", "\nspec.", "\nmetadata."].iter().filter_map(|next| rest.find(next)).min();
        whole_path && rest[..end.unwrap_or(rest.len())].contains(message_part)
    })
}

fn dedent(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let common = text.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    text.split_inclusive('\n').map(|line| &line[common.min(indent(line))..]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_needs_its_whole_path_and_its_own_message() {
        let denial = "The Component \"web\" is invalid: \n* spec.variables.a: too big\n  for web\n* spec.b: too small";
        assert!(has_problem(denial, "spec.variables.a", "too big"));
        assert!(has_problem(denial, "spec.variables.a", "for web"));
        assert!(has_problem(denial, "spec.b", "too small"));
        assert!(!has_problem(denial, "spec.variables.a", "too small"));
        assert!(!has_problem(denial, "spec.variables", "too big"));
        assert!(!has_problem(denial, "variables.a", "too big"));
    }

    #[test]
    fn indented_documents_lose_only_their_common_indentation() {
        assert_eq!(dedent("\n    a:\n      b: 1\n\n    ---\n    c: 2\n  "), "\na:\n  b: 1\n\n---\nc: 2\n");
    }
}
