//! Accepts YAML that the specification forbids but Kubernetes' tools read.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, Options, Parser};

/// The parser cannot go on after an error, so each comment takes a pass of its own. These bound that work.
const MOST_PASSES: usize = 100;
const MOST_SCANNED_BYTES: usize = 8 << 20;

/// Overwrites with spaces each comment that has no space before it, as in `tag: "x"#note`.
///
/// kubectl, Helm and Flux accept such a comment, and the parser has no option to. All else keeps its byte offset.
pub fn blank_unspaced_comments(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    let mut scanned = 0;
    for _ in 0..MOST_PASSES {
        let Some(start) = first_unspaced_comment(&text) else { break };
        let length = text[start..].find(['\r', '\n']).unwrap_or(text.len() - start);
        text.to_mut().replace_range(start..start + length, &" ".repeat(length));
        scanned += start;
        if scanned > MOST_SCANNED_BYTES {
            break;
        }
    }
    text
}

fn first_unspaced_comment(text: &str) -> Option<usize> {
    // This quick test saves nearly all YAML the extra parse.
    if !text.as_bytes().windows(2).any(|pair| pair[1] == b'#' && !pair[0].is_ascii_whitespace() && pair[0] != b'#') {
        return None;
    }
    let mut options = Options::default();
    options.set_emit_comments(false);
    let error = Parser::new_from_str_with_options(text, options).find_map(Result::err)?;
    let start = error.marker().byte_offset()?;
    let is_comment = matches!(error.kind(), ErrorKind::CommentNotSeparated) && text.get(start..)?.starts_with('#');
    is_comment.then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_without_a_space_is_blanked_in_place() {
        for (text, expected) in [
            ("ö: \"x\"#ü\r\nb: 'y'#c", "ö: \"x\"   \r\nb: 'y'  "),
            ("a: [#c\n  b,#c\n  {d: e}]#c\n", "a: [  \n  b,  \n  {d: e}]  \n"),
            ("a: |#c\n  text\n", "a: |  \n  text\n"),
        ] {
            assert_eq!(blank_unspaced_comments(text), expected);
        }
    }

    #[test]
    fn a_hash_in_a_value_stays() {
        let text = "a: b#c\nd: '\"x\"#e'\nf: |\n  \"x\"#g\nh: say \"x\"#i # j\n";
        assert_eq!(blank_unspaced_comments(text), text);
    }
}
