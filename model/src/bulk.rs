//! A size limit on JSON that is parsed into a tree, which can take a hundred times the memory of its text.

const MOST_MAPS: usize = 10_000;
const MOST_VALUES: usize = 100_000;

/// Checks the number of maps and values without parsing the JSON. The error completes a sentence about the field.
pub(crate) fn check(json: &str) -> Result<(), &'static str> {
    let (mut maps, mut values, mut bytes) = (0, 0, json.bytes().peekable());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while let Some(inner) = bytes.next().filter(|inner| *inner != b'"') {
                    bytes.next_if(|_| inner == b'\\');
                }
            }
            b'{' | b'[' if !matches!(bytes.peek(), Some(b'}' | b']')) => {
                maps += usize::from(byte == b'{');
                values += 1;
            }
            b',' => values += 1,
            _ => {}
        }
    }
    if maps > MOST_MAPS {
        Err("is over the limit of 10,000 maps; keep bulky data in a ConfigMap")
    } else if values > MOST_VALUES {
        Err("is over the limit of 100,000 values; keep bulky data in a ConfigMap")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maps_and_values_are_counted_exactly_and_text_not_at_all() {
        let list = |item, count| check(&json!(vec![item; count]).to_string());
        for (item, most, limit) in [
            (json!({"a": 1}), MOST_MAPS, "10,000 maps"),
            (json!(0), MOST_VALUES, "100,000 values"),
            (json!({}), MOST_VALUES, "100,000 values"),
            (json!([[1]]), MOST_VALUES / 3, "100,000 values"),
            (json!(r#"{[,\",{\"#), MOST_VALUES, "100,000 values"),
        ] {
            assert_eq!(list(item.clone(), most), Ok(()), "{item}");
            assert!(list(item.clone(), most + 1).unwrap_err().contains(limit), "{item}");
        }
    }
}
