//! From bytes to text. As in kubectl, a byte order mark chooses UTF-16, and what does not decode becomes U+FFFD.

use super::{Remark, Span};

pub fn decode(bytes: &[u8]) -> (String, Option<Remark>) {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if !damaged {
        return (text.into_owned(), None);
    }
    let damage = text.find(char::REPLACEMENT_CHARACTER).map(|at| Remark {
        span: Span::new(at, at + char::REPLACEMENT_CHARACTER.len_utf8()),
        message: "this is not valid Unicode, and kubectl reads it as U+FFFD; save the file as UTF-8".to_owned(),
        fatal: false,
    });
    (text.into_owned(), damage)
}
