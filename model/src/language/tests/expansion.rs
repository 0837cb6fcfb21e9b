use super::*;

/// What the kubelet makes of a string in a container whose only variable is `X`.
fn expand(text: &str) -> String {
    let (mut expanded, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (piece, used) = match rest {
            [] => return String::from_utf8_lossy(&expanded).into_owned(),
            [b'$', b'$', ..] => (b"$".to_vec(), 2),
            [b'$', b'(', b'X', b')', ..] => (b"<x>".to_vec(), 4),
            [b'$', b'(', ..] => {
                let length = rest.iter().position(|byte| *byte == b')').map_or(2, |closer| closer + 1);
                (rest[..length].to_vec(), length)
            }
            // The kubelet treats the byte after `$` as a whole character.
            [b'$', byte, ..] => (format!("${}", char::from(*byte)).into_bytes(), 2),
            [byte, ..] => (vec![*byte], 1),
        };
        expanded.extend(piece);
        rest = &rest[used..];
    }
}

fn written(source: &str, a: &str, b: &str) -> String {
    let pod = render_pod(&pod_with(json!({"args": [source]})), json!({"A": a, "B": b})).unwrap();
    pod.containers[0].args.as_ref().unwrap()[0].clone()
}

#[test]
fn the_templates_own_references_pass_through() {
    for (source, expected) in [
        ("$(X) ${X} $$(X) $", "$(X) ${X} $$(X) $"),
        ("$(X) ${X} $$(X) {{ .A }}", "$(X) ${X} $$(X) $$(X)"),
        (r#"{{ printf "$(X)/%s" .A }}"#, "$(X)/$$(X)"),
        (r#"{{ .Gone | default "$(X)" }}"#, "$(X)"),
        (r#"{{ list "$(x)" .A | join " " | upper | quote }}"#, r#""$(X) $$(X)""#),
        (r#"{{ range splitList "," (print "$(X)," .A) }}{{ . }};{{ end }}"#, "$(X);$$(X);"),
        (r#"{{ replace "B" "$(X)" "aBc" }}"#, "a$(X)c"),
        ("$({{ .B }}_HOST)", "$(DB_HOST)"),
        (r#"{{ printf "$(%s_HOST)" .B }}"#, "$(DB_HOST)"),
    ] {
        assert_eq!(written(source, "$(X)", "DB"), expected, "{source}");
    }
}

#[test]
fn a_value_cannot_finish_a_reference() {
    for (source, a, b) in [
        ("{{ .A }}{{ .B }}", "$", "(X)"),
        ("${{ .A }}", "(X)", ""),
        ("{{ .A }}(X)", "$", ""),
        ("$({{ .A }}", "X)", ""),
        (r#"{{ print "$" .A }}"#, "(X)", ""),
        (r#"{{ replace "-" "" .A }}"#, "$-(X)", ""),
        (r#"{{ trimPrefix "$" .A }}"#, "$$(X)", ""),
    ] {
        assert_eq!(expand(&written(source, a, b)), "$(X)", "{source}");
    }
}

#[test]
fn functions_see_the_true_value() {
    let source = r#"{{ len .A }} {{ eq .A "$(X)" }} {{ b64enc .A }} {{ b64enc "$(X)" }} {{ sha256sum .A | trunc 8 }}"#;
    assert_eq!(written(source, "$(X)", ""), render(source, json!({"A": "$(X)"})).unwrap());
    assert!(written(source, "$(X)", "").starts_with("4 true JChYKQ== JChYKQ== "));
}

#[test]
fn only_fields_that_kubernetes_expands_are_escaped() {
    let fields = |value: &str, other: &str| {
        json!({
            "name": "a", "image": "a", "command": [value], "args": [value], "workingDir": other,
            "env": [{"name": other, "value": value}], "startupProbe": {"exec": {"command": [value]}},
            "lifecycle": {"preStop": {"exec": {"command": [other]}}},
        })
    };
    let pod = json!({"containers": [fields("{{ .A }}", "{{ .A }}")], "initContainers": "{{ toJson .All }}"});
    let rendered = render_pod(&pod, json!({"A": "$(X)", "All": [fields("$(X)", "$(X)")]})).unwrap();
    let expected = [fields("$$(X)", "$(X)")];
    assert_eq!(json!(rendered), json!({"containers": expected, "initContainers": expected}));
}

#[test]
fn values_reach_the_container_as_typed() {
    // Each source, and what the container gets with `@` for `.A` and `#` for `.B`.
    let cases = [
        ("{{ .A }}{{ .B }}", "@#"),
        ("$(X){{ .A }}$(X){{ .B }}${X}", "<x>@<x>#${X}"),
        ("${{ .A }}-{{ .B }}(X)", "$@-#(X)"),
        ("$${{ .A }}$$(X)", "$@$(X)"),
        ("{{ if true }}{{ .A | trim }}{{ end }}$(X)", "@<x>"),
        (r#"{{ printf "%s$(X)%s" .A .B }}"#, "@<x>#"),
        (r#"{{ list .A "$(X)" .B | join "" | squote }}"#, "'@<x>#'"),
        (r#"{{ $v := print .A "$(X)" }}{{ range 2 }}{{ $v }}{{ end }}"#, "@<x>@<x>"),
        (r#"{{ print .A "$(X)" | toJson }}"#, "@<x>"),
    ];
    let sources: Vec<&str> = cases.iter().map(|(source, _)| *source).collect();
    let command = r#"{{ list .A "$(X)" (print .B "$(X)") | toJson }}"#;
    let pod = compile_pod(&pod_with(json!({"args": sources, "command": command})));
    let pieces = ["$", "$", "$$", "(", ")", "X", "$(X)", "$(Y)", "${X}", "é", "^", ";", "~", "^;X~", "\"", "\\"];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let (a, b) = (random_text(&mut random, &pieces, 5), random_text(&mut random, &pieces, 5));
        let rendered = pod.render(&Scope::new(json!({"A": a, "B": b})), &mut Budget::default()).unwrap();
        let container = &rendered.containers[0];
        let expected = cases.iter().map(|(_, expected)| *expected).chain(["@", "<x>", "#<x>"]);
        for (text, expected) in container.args.iter().chain(&container.command).flatten().zip(expected) {
            assert_eq!(expand(text), expected.replace('@', &a).replace('#', &b), "{text}");
        }
    }
}

#[test]
fn a_value_inside_a_shells_own_substitution_arrives_as_typed() {
    let pieces = ["$", "$$", "(", ")", "X", "$(X)", "é"];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let value = random_text(&mut random, &pieces, 5);
        assert_eq!(expand(&written("$(cat {{ .A }}) $(X)", &value, "")), format!("$(cat {value}) <x>"));
    }
}
