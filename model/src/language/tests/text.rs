use super::*;

#[test]
fn a_missing_value_is_named_by_its_full_path() {
    let scope = json!({"Stack": {"Variables": {}}, "List": [{}], "Null": null});
    for (source, path) in [
        ("a-{{ .Stack.Variables.tier }}", ".Stack.Variables.tier"),
        ("{{ .Null }}", ".Null"),
        ("{{ with .Stack }}{{ .Variables.tier | upper }}{{ end }}", ".Stack.Variables.tier"),
        ("{{ $v := .Stack.Variables }}{{ shellQuote $v.tier }}", ".Stack.Variables.tier"),
        (r#"{{ index $.Stack "Variables" "a-b" }}"#, ".Stack.Variables.a-b"),
        ("{{ range $item := .List }}{{ $item.name }}{{ end }}", ".List[].name"),
        (r#"{{ printf "%s" (or .Gone .Lost) }}"#, ".Gone"),
        ("{{ $v := 1 }}{{ $v = .Gone }}{{ $v }}", "$v"),
    ] {
        let error = render(source, scope.clone()).unwrap_err();
        assert_eq!(error.missing(), Some(path), "{source}");
        assert!(error.to_string().starts_with(path) && error.to_string().ends_with("with default"), "{error}");
    }
}

#[test]
fn a_missing_value_is_never_printed_by_a_detour() {
    for source in [
        "{{ list .Gone }}",
        r#"{{ list (list .Gone) | join "," }}"#,
        r#"{{ printf "%v" (dict "a" .Gone) }}"#,
        "{{ dict .Gone 1 }}",
        "{{ coalesce 0 }}",
        "{{ coalesce }}",
        "{{ $v := 1 }}{{ range 2 }}{{ add1 $v }}{{ $v = $.Gone }}{{ end }}",
        "{{ ternary .Gone 1 true | quote }}",
        r#"{{ dig "a" 1 (dict "a" nil) }}"#,
        "{{ $v := 1 }}{{ range 2 }}{{ $v }}{{ $v = $.Gone }}{{ end }}",
        r#"{{ define "d" }}{{ . }}{{ end }}{{ template "d" }}"#,
    ] {
        let message = refusal(source, json!({}));
        assert!(message.contains("default"), "{source}: {message}");
    }
}

#[test]
fn a_value_is_never_evaluated() {
    let value = r#"{{ fail "evaluated" }}"#;
    for source in ["{{ .V }}", "{{ .V | trim }}", "{{ printf .V }}"] {
        assert_eq!(render(source, json!({"V": value})).unwrap(), value);
    }
}

#[test]
fn whole_numbers_print_whole() {
    let scope = json!({"A": 1e6, "B": 1e21, "C": u64::MAX});
    let printed = render("{{ .A }} {{ .B }} {{ .C }} {{ sub1 .A }}", scope).unwrap();
    assert_eq!(printed, "1000000 1000000000000000000000 18446744073709551615 999999");
}

#[test]
fn shell_quote_makes_one_word_of_anything() {
    assert_eq!(render("{{ shellQuote .V 1 \"\" }}", json!({"V": "it's $(x)"})).unwrap(), r"'it'\''s $(x)' '1' ''");
}

#[test]
fn trunc_never_cuts_a_character_in_two() {
    assert_eq!(render(r#"{{ trunc 2 "aéb" }} {{ trunc -2 "aéb" }}"#, json!({})).unwrap(), "a b");
}

#[test]
fn an_optional_field_is_left_out_by_null_and_gets_a_string_unquoted() {
    let scope = Scope::new(json!({"Class": "fast \"ssd\"", "Count": 3, "List": ["a"], "Word": "null"}));
    let optional = |source| Text::compile(source).unwrap().render_optional(&scope, &mut Budget::default()).unwrap();
    assert_eq!(optional("{{ toJson .Gone }}"), None);
    assert_eq!(optional(" {{ .Gone.Deeper | toJson }}\n"), None);
    assert_eq!(optional("{{ toJson .Class }}").unwrap(), "fast \"ssd\"");
    assert_eq!(optional("{{ toJson .Count }}").unwrap(), "3");
    assert_eq!(optional("{{ toJson .List }}").unwrap(), r#"["a"]"#);
    assert_eq!(optional("{{ toJson .Word }}").unwrap(), "null");
    assert_eq!(optional("{{ .Word }}").unwrap(), "null");
    assert_eq!(optional("{{ toJson .Word | print }}").unwrap(), "\"null\"");
}

#[test]
fn a_scope_gains_a_field_and_its_parent_does_not() {
    let (scope, text) = (Scope::new(json!({"Name": "a"})), Text::compile("{{ .Name }}:{{ .Port }}").unwrap());
    let wider = scope.with("Port", &json!(1)).with("Port", &json!(80));
    assert_eq!(text.render(&wider, &mut Budget::default()).unwrap(), "a:80");
    assert_eq!(text.render(&scope, &mut Budget::default()).unwrap_err().missing(), Some(".Port"));
    assert_eq!((text.literal(), Text::compile("a }}").unwrap().literal()), (None, Some("a }}")));
}

#[test]
fn errors_hold_no_literal_text_and_redacted_ones_nothing_of_the_users() {
    for source in ["hunter2 {{ end }}", "hunter2 {{ .A", r#"{{ end "hunter2" }}"#, r#"{{ if 1 }}{{ end "hunter2" }}"#] {
        assert!(!refusal(source, json!({})).contains("hunter2"), "{source}");
    }
    for source in [
        "{{ hunter2 }}",
        "{{ $hunter2 }}",
        "{{ 1hunter2 }}",
        "{{ .hunter2 }}",
        "{{ .V.hunter2 }}",
        "{{ fail .V }}",
        r#"{{ required "hunter2" .Gone }}"#,
        r#"{{ template "hunter2" }}"#,
        "{{ range .V }}{{ end }}",
        "{{ eq .V 1 }}",
        "{{ index (list) .V }}",
    ] {
        let redacted = render(source, json!({"V": "hunter2"})).unwrap_err().redacted();
        assert!(!redacted.contains("hunter2"), "{source}: {redacted}");
    }
}

#[test]
fn an_error_is_one_line_and_says_where_the_source_is_wrong() {
    assert_eq!(refusal(r#"{{ fail "a\nb" }}"#, json!({})), "a b");
    assert_eq!(
        refusal("a\n{{ if false }}\n{{ qoute 1 }}{{ end }}", json!({})),
        r#"the template does not parse at line 3: there is no function "qoute"; did you mean "quote"?"#
    );
}

#[test]
fn no_source_makes_it_panic() {
    let tokens = [
        "{{",
        "{{ ",
        "}}",
        " }}",
        "{{- ",
        " -}}",
        "}}{{",
        " ",
        "if ",
        "else ",
        "end",
        "range ",
        "with ",
        "define ",
        "template ",
        "block ",
        "break",
        "(",
        ")",
        "|",
        "$",
        "$x",
        ":=",
        "=",
        ",",
        ".",
        ".A",
        "\"",
        "\"a\"",
        "'",
        "`",
        "\\",
        "/*",
        "*/",
        "1",
        "-",
        "0x",
        "1e",
        "é",
        "\n",
        "nil",
        "printf ",
        "\"%[1]*.*é\" ",
        "index ",
        "merge ",
        "and ",
    ];
    let (mut random, mut rendered) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..30_000 {
        let source = format!("{{{{{}}}}}", random_text(&mut random, &tokens, 8));
        rendered += usize::from(render(&source, json!({"A": [1]})).is_ok());
    }
    assert!(rendered > 100, "{rendered}");
}

#[test]
fn no_arguments_make_a_function_panic() {
    let arguments = [
        " 0",
        " -1",
        " 3",
        " 0.5",
        " 1e300",
        " 9223372036854775807",
        " .Least",
        " .Huge",
        " true",
        " nil",
        r#" """#,
        r#" "é✓""#,
        r#" "%*.*[9]x%#v%.9e%c%U%q%""#,
        r#" "%.1074g%[1]e""#,
        " list",
        " .List",
        " .Map",
    ];
    let scope = json!({"Least": i64::MIN, "Huge": u64::MAX, "List": ["a", null, [1]], "Map": {"é✓": {"a": 1}}});
    let mut random = fastrand::Rng::with_seed(2);
    for name in function_names() {
        for _ in 0..200 {
            let source = format!("{{{{ {name}{} }}}}", random_text(&mut random, &arguments, 4));
            // `gotmpl` turns a function's panic into an error.
            assert!(
                !render(&source, scope.clone()).is_err_and(|error| error.to_string().contains("panic")),
                "{source}"
            );
        }
    }
}
