use super::*;

const DEEP: &str = "limit of 64 deep";
const OUTPUT: &str = "limit of 1 MiB of output";
const STEPS: &str = "limit of 200,000 steps";

/// Renders on a stack as small as a server thread's.
fn on_small_stack(source: String) -> Result<String, Error> {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    thread.spawn(move || render(&source, json!({"A": "a"}))).unwrap().join().unwrap()
}

#[track_caller]
fn assert_past(limit: &str, source: &str) {
    let error = on_small_stack(source.to_owned()).map(|text| text.len()).unwrap_err();
    assert!(error.to_string().contains(limit) && error.redacted().contains(limit), "{error}");
}

#[track_caller]
fn assert_ends_at(most: usize, limit: &str, source: impl Fn(usize) -> String) {
    on_small_stack(source(most)).unwrap();
    assert_past(limit, &source(most + 1));
}

fn parentheses(depth: usize) -> String {
    format!("{{{{ {}$.A{} }}}}", "upper (".repeat(depth), ")".repeat(depth))
}

#[test]
fn a_string_ends_at_64_kib() {
    assert_ends_at(MAX_SOURCE, "limit of 64 KiB", |length| "a".repeat(length));
    assert_ends_at(MAX_SOURCE, "limit of 64 KiB", |length| "a".repeat(length - 8) + "{{ .A }}");
}

#[test]
fn blocks_and_parentheses_end_at_64_deep() {
    for open in ["{{ if 1 }}", "{{ with 1 }}", "{{ range 1 }}"] {
        assert_ends_at(MAX_DEPTH, DEEP, |depth| open.repeat(depth) + &"{{ end }}".repeat(depth));
    }
    assert_ends_at(MAX_DEPTH, DEEP, |depth| format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(depth - 1)));
    assert_ends_at(MAX_DEPTH, DEEP, parentheses);
    assert_past(DEEP, &format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(5000)));
    assert_past(DEEP, &format!("{{{{ {} }}}}", "(".repeat(60_000)));
}

#[test]
fn calls_of_templates_end_at_64_deep() {
    let chain = |calls: usize| {
        let link = |n: usize| format!(r#"{{{{ define "{n}" }}}}{{{{ template "{}" }}}}{{{{ end }}}}"#, n - 1);
        let links: String = (2..=calls).map(link).collect();
        format!(r#"{{{{ define "1" }}}}{{{{ end }}}}{links}{{{{ template "{calls}" }}}}"#)
    };
    assert_ends_at(MAX_DEPTH, DEEP, chain);
}

#[test]
fn the_deepest_of_everything_at_once_fits_a_small_stack() {
    let loops = |inner: &str| format!("{}{inner}{}", "{{ range 1 }}".repeat(62), "{{ end }}".repeat(62));
    let value = "{{ $v := 1 }}{{ range 64 }}{{ $v = dict 1 $v }}{{ end }}";
    let missable = format!("{{{{ {}toYaml $v{} }}}}", "upper (".repeat(63), " | default $.B).X".repeat(63));
    for (inner, fails) in [(loops(&parentheses(1)), false), (parentheses(63), false), (missable, true)] {
        let call = loops(r#"{{ template "d" $ }}"#);
        let outcome = on_small_stack(format!(r#"{{{{ define "d" }}}}{value}{inner}{{{{ end }}}}{call}"#));
        assert_eq!(outcome.is_err_and(|error| error.to_string().contains("field X")), fails);
    }
}

#[test]
fn values_end_at_64_deep() {
    for wrap in ["list $v", "dict 1 $v", "append list $v"] {
        assert_ends_at(MAX_DEPTH, DEEP, |depth| {
            format!("{{{{ $v := 1 }}}}{{{{ range {depth} }}}}{{{{ $v = {wrap} }}}}{{{{ end }}}}{{{{ toYaml $v }}}}")
        });
    }
    let nested = (0..=MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    assert!(refusal("{{ toJson .V }}", json!({"V": nested})).contains(DEEP));
}

#[test]
fn output_ends_at_1_mib() {
    assert_ends_at(MAX_OUTPUT, OUTPUT, |length| format!(r#"{{{{ printf "%{length}s" "" }}}}"#));
    assert_ends_at(MAX_OUTPUT, OUTPUT, |length| format!(r#"{{{{ indent {length} "" | len }}}}"#));
    assert_ends_at(1024, OUTPUT, |turns| format!("{{{{ range {turns} }}}}{}{{{{ end }}}}", "a".repeat(1024)));
    assert!(render("{{ .V }}", json!({"V": "a".repeat(MAX_OUTPUT)})).is_ok());
    assert!(refusal("{{ .V }}b", json!({"V": "a".repeat(MAX_OUTPUT)})).contains(OUTPUT));
}

#[test]
fn steps_end_at_200_000() {
    // The operand of `range` is a step too.
    assert_ends_at(MAX_STEPS - 1, STEPS, |turns| format!("{{{{ range {turns} }}}}{{{{ end }}}}"));
    assert_past(STEPS, "{{ range 1e9 }}{{ end }}");
}

#[test]
fn one_budget_covers_all_strings_of_a_plan() {
    let scope = Scope::new(json!({"V": "a".repeat(MAX_OUTPUT / 2)}));
    for (source, limit) in [("{{ .V }}", OUTPUT), ("{{ range 99999 }}{{ end }}", STEPS)] {
        let (text, mut budget) = (Text::compile(source).unwrap(), Budget::default());
        assert!(text.render(&scope, &mut budget).is_ok() && text.render(&scope, &mut budget).is_ok());
        assert!(!budget.exhausted());
        assert!(text.render(&scope, &mut budget).unwrap_err().to_string().contains(limit));
        assert!(budget.exhausted());
    }
}

#[test]
fn no_string_on_the_way_outgrows_the_output() {
    let big = r#"{{ $s := indent 100000 "" }}{{ $l := list $s $s $s $s $s $s $s $s $s $s $s }}"#;
    for action in [
        r#"printf "%999999999999999999999d" 1"#,
        r#"printf "%*d" 9000000000 1"#,
        r#"printf "%.9000000000f" 0.5"#,
        r#"nindent 9223372036854775807 "a""#,
        r#"replace " " $s $s"#,
        r#"replace "" $s $s"#,
        "join $s $l",
        "toJson $l",
        "toYaml $l",
        "quote $l",
        "toPrettyJson $l",
        "cat $l",
        r#"repeat 9000000000 "a""#,
        r#"wrapWith 1 $s (repeat 20 "a")"#,
        r#"regexReplaceAll "" "aaaaaaaaaaaaaaaaaaaa" $s"#,
        r#"printf "%s" $l"#,
    ] {
        assert_past(OUTPUT, &format!("{big}{{{{ $_ := {action} }}}}"));
    }
    for grow in ["print $s $s", "b64enc $s", "quote $s", "toJson $s"] {
        assert_past(OUTPUT, &format!(r#"{{{{ $s := "a" }}}}{{{{ range 99 }}}}{{{{ $s = {grow} }}}}{{{{ end }}}}"#));
    }
}

#[test]
fn work_that_prints_nothing_counts_as_steps() {
    let many_operands = format!("{{{{ range 9999 }}}}{{{{ $_ := and{} }}}}{{{{ end }}}}", " 1".repeat(20_000));
    for source in [
        "{{ $v := list 1 }}{{ range 60 }}{{ $v = concat $v $v }}{{ end }}",
        "{{ $v := 1 }}{{ range 60 }}{{ $v = list $v $v }}{{ end }}",
        "{{ $v := 1 }}{{ range 60 }}{{ $v = dict 1 $v 2 $v }}{{ end }}",
        "{{ $v := list }}{{ range 9999 }}{{ $v = append $v 1 }}{{ end }}",
        r#"{{ $s := indent 500000 "" }}{{ range 9999 }}{{ $_ := contains "a" $s }}{{ end }}"#,
        r#"{{ $s := indent 500000 "" }}{{ range 9999 }}{{ $_ := eq $s $s }}{{ end }}"#,
        r#"{{ $s := indent 500000 "" }}{{ range 9999 }}{{ $_ := has $s (list $s) }}{{ end }}"#,
        r#"{{ $_ := splitList "" (indent 500000 "") }}"#,
        r#"{{ define "d" }}{{ if . }}{{ template "d" sub1 . }}{{ template "d" sub1 . }}{{ end }}{{ end }}{{ template "d" 30 }}"#,
        &many_operands,
        "{{ $_ := until 9000000000 }}",
        "{{ $_ := seq 9000000000 }}",
        "{{ $_ := uniq (until 9999) }}",
        "{{ $v := dict }}{{ range 9999 }}{{ $_ := set $v (print .) 1 }}{{ end }}",
        r#"{{ $v := dict }}{{ range 60 }}{{ $v = set (dict "a" $v) "b" $v }}{{ end }}"#,
        r#"{{ range 9999 }}{{ $_ := regexMatch "a{999}" "a" }}{{ end }}"#,
        r#"{{ $_ := regexFindAll ".*[^A]|A" (repeat 100000 "A") -1 }}"#,
        r#"{{ $s := indent 500000 "" }}{{ range 9999 }}{{ $_ := fromYaml $s }}{{ end }}"#,
    ] {
        assert_past(STEPS, source);
    }
}

#[test]
fn aliases_in_yaml_cannot_multiply_a_value() {
    let bomb = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(90));
    assert!(refusal("{{ fromYaml .V | len }}", json!({"V": bomb})).contains("too large"));
}

#[test]
fn a_list_for_500_monitors_fits() {
    let source = r#"{{ $all := list }}{{ range 500 }}{{ $all = append $all (dict "name" (printf "pool-%d" .) "count" .) }}{{ end }}{{ len $all }}"#;
    assert_eq!(render(source, json!({})).unwrap(), "500");
}

#[test]
fn a_pods_text_ends_at_1_mib() {
    let pod = |extra: usize| {
        let mut args = vec!["a".repeat(MAX_SOURCE); 15];
        args.push("a".repeat(MAX_SOURCE - "app".len() - "app:1".len() + extra));
        pod_with(json!({"args": args}))
    };
    assert!(render_pod(&pod(0), json!({})).is_ok());
    let problems = Pod::compile(&pod(1), &Path::new("pod"), &Shape::Any).unwrap_err();
    assert_eq!(problems.to_string(), "pod: the pod's text passes the limit of 1 MiB; shorten it");
}

#[test]
fn a_pod_reports_a_limit_once() {
    let pod = pod_with(json!({"args": ["{{ .V }}", "{{ .V }}", "{{ .V }}"]}));
    let failures = render_pod(&pod, json!({"V": "a".repeat(600_000)})).unwrap_err();
    assert_eq!(failures.len(), 1);
    assert_eq!(failures[0].path.to_string(), "pod.containers[0].args[1]");
    assert!(failures[0].message.contains(OUTPUT));
}
