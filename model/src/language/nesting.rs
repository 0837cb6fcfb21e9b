//! Checks the nesting of a source before it is parsed.
//!
//! `gotmpl`'s parser forgives a missing `end`, drops all that follows a stray one, and recurses without bound on a
//! chain of `else if`.

use super::budget::too_deep;
use super::{Error, MAX_DEPTH};

struct Block<'a> {
    keyword: &'a str,
    offset: usize,
    /// How deep its body lies. Each `else if` adds one, as it does in the syntax tree.
    depth: usize,
    takes_else: bool,
}

pub(super) fn check(source: &str) -> Result<(), Error> {
    let fail = |offset: usize, what: &str| Error::syntax(source[..offset].matches('\n').count() + 1, what);
    let mut open: Vec<Block> = Vec::new();
    let mut rest = source;
    while let Some((_, inside)) = rest.split_once("{{") {
        let offset = source.len() - inside.len();
        // An action that never closes is the parser's to report.
        let Some(action) = Action::read(inside) else { return Ok(()) };
        let depth = open.last().map_or(0, |block| block.depth);
        match action.words {
            [keyword @ ("if" | "with" | "range" | "define" | "block"), _] => {
                let takes_else = !matches!(keyword, "define" | "block");
                open.push(Block { keyword, offset, depth: depth + 1, takes_else });
            }
            ["else", next] => match open.last_mut() {
                Some(block) if block.takes_else && matches!(next, "if" | "with") => block.depth += 1,
                Some(block) if block.takes_else => block.takes_else = false,
                _ => return Err(fail(offset, "this else has no if, with or range of its own; remove it")),
            },
            ["end", _] => {
                open.pop().ok_or_else(|| fail(offset, "this end closes nothing; remove it"))?;
            }
            _ => {}
        }
        if open.last().map_or(0, |block| block.depth) + action.parentheses > MAX_DEPTH {
            return Err(too_deep("the template is"));
        }
        rest = action.rest;
    }
    open.pop().map_or(Ok(()), |block| {
        Err(fail(block.offset, &format!("this {} is never closed; add {{{{ end }}}}", block.keyword)))
    })
}

struct Action<'a> {
    /// The first two tokens.
    words: [&'a str; 2],
    /// How deeply the action's parentheses are nested.
    parentheses: usize,
    rest: &'a str,
}

impl<'a> Action<'a> {
    fn read(inside: &'a str) -> Option<Self> {
        let mut rest = inside.strip_prefix('-').unwrap_or(inside);
        let (mut words, mut seen) = ([""; 2], 0);
        let (mut open, mut parentheses) = (0_usize, 0);
        loop {
            rest = rest.trim_start();
            if let Some(rest) = rest.strip_prefix("}}") {
                return Some(Self { words, parentheses, rest });
            }
            if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/")?.1;
                continue;
            }
            let token;
            (token, rest) = rest.split_at(token_length(rest)?);
            match token {
                "(" => open += 1,
                ")" => open = open.saturating_sub(1),
                _ => {}
            }
            parentheses = parentheses.max(open);
            if let Some(word) = words.get_mut(seen) {
                *word = token;
                seen += 1;
            }
        }
    }
}

fn token_length(text: &str) -> Option<usize> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut chars = text.char_indices();
    match chars.next()?.1 {
        quote @ ('"' | '\'' | '`') => loop {
            match chars.next()? {
                (_, '\\') if quote != '`' => drop(chars.next()),
                (1, '\'') => {}
                (at, c) if c == quote => return Some(at + 1),
                _ => {}
            }
        },
        c if in_word(c) => text.find(|c| !in_word(c)),
        c => Some(c.len_utf8()),
    }
}
