//! A diff for people: first what it does to running things, and then each change once.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use stackgate_model::Id;
use stackgate_model::diff::{Action, Diff, Effect, EffectKind, Group, summarize};
use stackgate_model::wording::{NAMED, clip, count, some_of};

use super::lines;
use crate::output::one_line;

/// More changes than this are condensed, and then cut off.
const MOST_CHANGES: usize = 40;
const MOST_LINES_OF_A_CHANGE: usize = 120;
const LONGEST_LINE: usize = 1000;
/// A comment on GitHub holds 65,536 characters.
const MOST_MARKDOWN_BYTES: usize = 60_000;
const MOST_PROBLEM_BYTES: usize = 15_000;
const SEE_THE_REST: &str = "--full shows all";

pub struct Page<'a> {
    pub diff: &'a Diff,
    /// How many errors the files have. With any, there is no diff.
    pub errors: usize,
    pub not_seen: &'a [String],
    pub is_full: bool,
}

/// A heading with its lines.
struct Section {
    title: String,
    lines: Vec<String>,
    style: Style,
}

impl Page<'_> {
    pub fn text(&self, colour: bool) -> String {
        let paint = |style: Style, text: &str| if colour { format!("{style}{text}{style:#}") } else { text.to_owned() };
        let mut page = paint(Style::new().bold(), &self.headline()) + "\n";
        for section in self.effects() {
            let _ = writeln!(page, "\n{}", paint(section.style, &format!("{}:", section.title)));
            page.extend(section.lines.iter().map(|line| format!("  {line}\n")));
        }
        let (changes, left_out) = self.changes();
        for section in changes {
            let _ = writeln!(page, "\n{}", paint(section.style, &section.title));
            for line in &section.lines {
                let style = match line.chars().next() {
                    Some('-') => AnsiColor::Red.on_default(),
                    Some('+') => AnsiColor::Green.on_default(),
                    _ => Style::new(),
                };
                let _ = writeln!(page, "  {}", paint(style, line));
            }
        }
        page + &more(left_out)
    }

    /// Renders the diff as Markdown. `problems` is what `check` would print for the files.
    pub fn markdown(&self, problems: &str) -> String {
        let mut page = format!("### Stackgate: {}\n", self.headline());
        for section in self.effects() {
            let _ = writeln!(page, "\n**{}**\n", section.title);
            page.extend(section.lines.iter().map(|line| format!("- {}\n", code_span(line))));
        }
        if !problems.is_empty() {
            let problems =
                if self.is_full { problems } else { &problems[..problems.floor_char_boundary(MOST_PROBLEM_BYTES)] };
            let _ = write!(page, "\n{}", code_block("text", problems.trim_end()));
        }
        let (changes, mut left_out) = self.changes();
        for section in changes {
            let mut part = format!("\n#### {}\n", code_span(&section.title));
            if !section.lines.is_empty() {
                let _ = write!(part, "\n{}", code_block("diff", &section.lines.join("\n")));
            }
            if self.is_full || page.len() + part.len() <= MOST_MARKDOWN_BYTES {
                page += &part;
            } else {
                left_out += 1;
            }
        }
        page + &more(left_out)
    }

    fn headline(&self) -> String {
        let compared = count(self.diff.compared, "Component");
        if self.errors > 0 {
            format!("The files would be refused: {}.", count(self.errors, "error"))
        } else if self.diff.is_refused() {
            "The files would be refused, since they would break Components that work.".to_owned()
        } else if self.diff.compared == 0 {
            "No changes: the files reach no Component.".to_owned()
        } else if self.diff.changed == 0 {
            format!("No changes in {compared}.")
        } else {
            format!("{} of {compared} would change.", self.diff.changed)
        }
    }

    fn effects(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        for alike in self.diff.effects.chunk_by(|one, other| one.kind == other.kind) {
            let (title, colour) = match alike[0].kind {
                EffectKind::Refused => ("Refused", AnsiColor::Red),
                EffectKind::DataLoss => ("Loses data", AnsiColor::Red),
                EffectKind::Delete => ("Deletes", AnsiColor::Red),
                EffectKind::Stop => ("Stops", AnsiColor::Yellow),
                EffectKind::Restart => ("Restarts", AnsiColor::Yellow),
                EffectKind::Run => ("Runs", AnsiColor::Yellow),
                EffectKind::Held => ("Waits", AnsiColor::Cyan),
                EffectKind::Warning => ("Warnings", AnsiColor::Yellow),
            };
            sections.push(Section {
                title: title.to_owned(),
                lines: self.effect_lines(alike),
                style: colour.on_default().bold(),
            });
        }
        if !self.not_seen.is_empty() {
            let title = "Could not see, for lack of rights".to_owned();
            let lines = self.not_seen.iter().map(|line| one_line(line)).collect();
            sections.push(Section { title, lines, style: AnsiColor::Cyan.on_default().bold() });
        }
        sections
    }

    fn effect_lines(&self, effects: &[Effect]) -> Vec<String> {
        let mut lines = Vec::new();
        if self.is_full || effects.len() <= NAMED {
            lines.extend(effects.iter().map(|effect| format!("{}: {}", effect.component.qualified(), effect.detail)));
        } else {
            lines.extend(summarize(effects).into_iter().map(|(detail, who)| format!("{}: {detail}", self.who(&who))));
        }
        self.cut(lines.iter().map(|line| one_line(line)).collect(), 2 * NAMED)
    }

    /// The changes that are shown, and how many are not.
    fn changes(&self) -> (Vec<Section>, usize) {
        let mut groups = Cow::from(&self.diff.changes);
        if !self.is_full && groups.len() > MOST_CHANGES {
            groups = self.diff.condensed().into();
        }
        let shown = if self.is_full { groups.len() } else { groups.len().min(MOST_CHANGES) };
        (groups[..shown].iter().map(|group| self.change(group)).collect(), groups.len() - shown)
    }

    fn change(&self, group: &Group) -> Section {
        let verb = match group.action {
            Action::Create => "create",
            Action::Update => "update",
            Action::Run => "run",
            Action::Delete => "delete",
        };
        let who = self.who(&Vec::from_iter(&group.components));
        let title = one_line(&format!("{verb} {} {} of {who}", group.kind, group.name));
        Section { title, lines: self.cut(lines::of(group), MOST_LINES_OF_A_CHANGE), style: Style::new().bold() }
    }

    fn who(&self, components: &[&Id]) -> String {
        let names = components.iter().map(|id| id.qualified());
        let names = if self.is_full { names.collect::<Vec<_>>().join(", ") } else { some_of(names, ", ") };
        if components.len() == 1 { names } else { format!("{} ({names})", count(components.len(), "Component")) }
    }

    fn cut(&self, lines: Vec<String>, most: usize) -> Vec<String> {
        if self.is_full {
            return lines;
        }
        let mut kept: Vec<String> = lines.iter().take(most).map(|line| clip(line, LONGEST_LINE)).collect();
        if lines.len() > most {
            kept.push(format!("... and {}; {SEE_THE_REST}", count(lines.len() - most, "more line")));
        }
        kept
    }
}

fn more(left_out: usize) -> String {
    if left_out == 0 {
        String::new()
    } else {
        format!("\n... and {}; {SEE_THE_REST}\n", count(left_out, "more change"))
    }
}

/// Returns a run of backticks longer than any in the text, so that the text cannot end its code span or block.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(at_least.max(longest + 1))
}

fn code_span(text: &str) -> String {
    let ticks = backticks(text, 1);
    if ticks.len() == 1 { format!("`{text}`") } else { format!("{ticks} {text} {ticks}") }
}

fn code_block(language: &str, text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}{language}\n{text}\n{fence}\n")
}
