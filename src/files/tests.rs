use std::fmt::Write;

use serde_json::{Value, json};

use super::*;

fn documents(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let parsed = parse(bytes.as_ref());
    assert_eq!(parsed.remarks, []);
    parsed.documents.iter().map(Node::to_json).collect()
}

fn remark(bytes: impl AsRef<[u8]>) -> Remark {
    parse(bytes.as_ref()).remarks.into_iter().next().expect("a remark")
}

#[test]
fn unquoted_scalars_mean_what_they_do_in_yaml_1_1() {
    let typed = "[yes, Off, y, ~, 0755, 0x1F, 1_000, 1e3, 2.0, 1.10, 089, -.5, !!str 1, !!int '2', !!binary aGk=]";
    let expected = json!([true, false, true, null, 493, 31, 1000, 1000, 2, 1.1, 89, -0.5, "1", 2, "hi"]);
    assert_eq!(documents(typed), [expected]);
    let texts = ["yEs", "12:30", "2001-01-01", "1.2.3", "1Gi", "0x", "+", "1e999", "-inf", "_1"];
    assert_eq!(documents(format!("[{}]", texts.join(", "))), [json!(texts)]);
    assert_eq!(documents("on: 1\n010: 2\n"), [json!({"true": 1, "8": 2})]);
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_documents() {
    let text = "# start\n---\na: größe\n--- # next\n\n---\nb: |\n  one\n  two";
    let expected = [json!({"a": "größe"}), json!({"b": "one\ntwo\n"})];
    let marked = format!("\u{feff}{text}");
    assert_eq!(documents(text.replace('\n', "\r\n")), expected);
    assert_eq!(documents(&marked), expected);
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(documents(marked.encode_utf16().flat_map(unit).collect::<Vec<_>>()), expected);
    }
}

#[test]
fn json_may_be_a_stream_and_flow_yaml_may_look_like_json() {
    let stream = "{\n\t\"a\": \"\\ud83d\\ude00\\/\"\n}{\"b\": 2.0}";
    assert_eq!(documents(stream), [json!({"a": "😀/"}), json!({"b": 2})]);
    assert_eq!(documents("{a: yes}\n---\n{\"b\": 1}"), [json!({"a": true}), json!({"b": 1})]);
}

#[test]
fn lists_give_their_items() {
    let text = "kind: List\nitems:\n- {kind: A}\n- {kind: StackList, apiVersion: v, items: [{spec: 1}]}\n";
    assert_eq!(documents(text), [json!({"kind": "A"}), json!({"apiVersion": "v", "kind": "Stack", "spec": 1})]);
}

#[test]
fn whatever_has_a_kind_and_items_is_a_list() {
    for kind in ["list", "LIST", "Lists", "Components"] {
        assert_eq!(documents(format!("kind: {kind}\nitems: [{{kind: A}}]")), [json!({"kind": "A"})]);
    }
    assert_eq!(documents("items: [1]"), [json!({"items": [1]})]);
    assert!(remark("kind: List\nitems: {kind: A}").message.contains("`items` must be a list"));
    assert!(remark("kind: Stack\nspec: {}\nitems: []").message.contains("ignores its `spec`"));
}

#[test]
fn yaml_may_follow_one_json_value_but_not_two() {
    assert_eq!(documents("{\"a\": \"\\/\"}\n---\nb: 1"), [json!({"a": "/"}), json!({"b": 1})]);
    assert_eq!(documents("{\"a\": yes,} # note"), [json!({"a": true})]);
    assert!(remark("{}\n{}\n---\nb: 1").message.starts_with("invalid JSON"));
}

#[test]
fn a_comment_needs_no_space_before_it_and_past_a_hundred_of_them_the_fix_is_named() {
    assert_eq!(documents("tag: \"x\"#note\n"), [json!({"tag": "x"})]);
    assert!(remark("- 'x'#note\n".repeat(101)).message.contains("put a space before this comment's #"));
}

#[test]
fn a_merge_replaces_earlier_keys_and_yields_to_later_ones() {
    let text = "- &a {p: 1, q: 1}\n- {p: 2, <<: *a, q: 2}\n- <<: [{p: 3}, *a]\n";
    assert_eq!(documents(text), [json!([{"p": 1, "q": 1}, {"p": 1, "q": 2}, {"p": 3, "q": 1}])]);
}

#[test]
fn a_field_is_found_in_the_text_and_a_missing_one_at_its_parent() {
    let yaml = "# größe\n---\nspec:\n  list:\n  - a.b: ä\n";
    let json = r#"{"ö": 1, "spec": {"list": [{"a.b": "ä"}]}}"#;
    for (text, field, parent) in [(yaml, "a.b: ä", "spec"), (json, r#""a.b": "ä""#, r#""spec""#)] {
        let parsed = parse(text.as_bytes());
        let at = |path: Path| {
            let span = parsed.documents[0].locate(&path);
            &text[span.start..span.end]
        };
        assert_eq!(at(Path::new("spec.list").index(0).field("a.b")), field);
        assert_eq!(at(Path::new("spec.missing.deeper")), parent);
    }
}

#[test]
fn unreadable_input_is_refused_with_its_cause() {
    let mut laughs = "a0: &a0 [ha]\n".to_owned();
    let mut tower = laughs.clone();
    for level in 1..=120 {
        writeln!(laughs, "a{level}: &a{level} [*a{0}, *a{0}]", level - 1).unwrap();
        writeln!(tower, "a{level}: &a{level} [*a{}]", level - 1).unwrap();
    }
    let deep_json = format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    for (text, cause) in [
        (laughs.as_str(), "aliases expand to more than 16 MiB"),
        (&tower, "nested more than 100 deep"),
        (&"- ".repeat(5000), "nested more than 100 deep"),
        (&deep_json, "nested more than 100 deep"),
        ("a: &a [*a]", "inside its own anchor"),
        ("a: &a 1\n---\nb: *a", "invalid YAML"),
        ("port: {{ .Port }}", "needs quotes"),
        ("name: {{ .Name }}-pods", "needs quotes"),
        ("a:\n\tb: 1", "tab"),
        ("a\0:\0", "UTF-16 without a byte order mark"),
        ("--- a: 1", "after `---`"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("// exported\n{}", "comments that begin with //"),
        ("a: .inf", "infinity"),
        ("{\"a\": [1}", "invalid JSON: expected `,` or `]`"),
    ] {
        let remark = remark(text);
        assert!(remark.fatal && remark.message.contains(cause), "{cause}: {remark:?}");
    }
}

#[test]
fn what_kubectl_drops_in_silence_gets_a_warning() {
    for (bytes, cause) in [
        (&b"a: 1\na: 2\n"[..], "the key \"a\" is repeated"),
        (b"{\"a\": 1, \"a\": 2}", "the key \"a\" is repeated"),
        (b"a: 2\n...\nb: 1\n", "ignores this document"),
        (b"a: 2\r---\rb: 1\r", "not CR alone"),
        (b"a: 2 # gr\xf6\xdfe\n", "save the file as UTF-8"),
    ] {
        let remark = remark(bytes);
        assert!(!remark.fatal && remark.message.contains(cause), "{cause}: {remark:?}");
        assert_eq!(parse(bytes).documents.iter().map(Node::to_json).collect::<Vec<_>>(), [json!({"a": 2})]);
    }
}

#[test]
fn a_no_break_space_is_pointed_out() {
    assert!(remark("apiVersion:\u{a0} v1\n").message.contains("no-break space"));
    assert!(remark("a: 1\nb:\u{a0}2\nc: 3\n").message.contains("no-break space"));
}

#[test]
fn every_span_of_a_damaged_file_lies_in_its_text() {
    let samples = ["a: &x {ö: [1, 'b']}\n---\n- |\n  ü\n- <<: {c: \"\\n\"}\n", "{\"ö\": [1.5, null, {\"b\": \"ü\"}]}"];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let mut bytes = random.choice(samples).unwrap().as_bytes().to_vec();
        for _ in 0..3 {
            let at = random.usize(..bytes.len());
            bytes[at] = *random.choice(b"\n\r\t -:&*!|>{}[]\"'#%\xff\xc3").unwrap();
        }
        let parsed = parse(&bytes);
        let mut spans: Vec<Span> = parsed.remarks.iter().map(|remark| remark.span).collect();
        parsed.documents.iter().for_each(|document| document.value_spans(&mut spans));
        assert!(spans.iter().all(|span| parsed.text.get(span.start..span.end).is_some()), "{:?}", parsed.text);
    }
}
