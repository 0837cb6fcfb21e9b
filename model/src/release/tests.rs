use serde_json::{Value, json};

use super::*;
use crate::{
    admission::{Edit, ReleaseImpact},
    world::World,
};

const ONE: &str = "[{name: '{{ .Release.Name }}', selector: {app: db}, replicas: '{{ .Values.n }}'}]";

fn template(name: &str, release: &str, monitors: &str) -> String {
    format!("{{kind: Template, metadata: {{name: {name}}}, spec: {{release: {release}, monitors: {monitors}}}}}")
}

/// `rest` holds `spec` and `status`.
fn release(name: &str, rest: &str) -> String {
    format!("{{kind: HelmRelease, metadata: {{name: {name}, labels: {{tier: data}}}}, {rest}}}")
}

fn world(monitors: &str, spec: &str) -> World {
    World::of(&template("t", "{prefix: db, defaults: {'n': 1}}", monitors))
        .with(&release("db", &format!("spec: {spec}")))
}

fn attached(world: &World, name: &str, contents: &Contents) -> Result<Attachment, Problems> {
    attach(&world.observed().release(&Kind::HelmRelease.id("shop", name)).unwrap(), contents, world.observed())
}

fn objects(attachment: &Attachment) -> Vec<Value> {
    attachment.monitors.iter().map(|child| serde_json::to_value(&child.object).unwrap()).collect()
}

/// `name replicas/minReplicas` of each monitor, or the problems.
fn summary(monitors: &str, values: &str) -> String {
    let line = |m: &Value| {
        format!("{} {}/{}", m["metadata"]["name"].as_str().unwrap(), m["spec"]["replicas"], m["spec"]["minReplicas"])
    };
    match attached(&world(monitors, &format!("{{values: {values}}}")), "db", &Contents::new()) {
        Ok(attachment) => objects(&attachment).iter().map(line).collect::<Vec<_>>().join(", ").replace("/null", ""),
        Err(problems) => problems.to_string(),
    }
}

fn contents(sources: &[(Kind, &str, &str, &str)]) -> Contents {
    let source = |&(kind, name, key, text): &(Kind, &str, &str, &str)| {
        (kind.id("shop", name), [(key.to_owned(), text.into())].into())
    };
    sources.iter().map(source).collect()
}

#[test]
fn a_quorum() {
    let monitors = "[{name: a, selector: {a: b}, replicas: '{{ .Values.replicas }}', minReplicas: '{{ div .Values.replicas 2 | add1 }}'}]";
    assert_eq!(summary(monitors, "{replicas: 5}"), "a 5/3");
    assert_eq!(summary(monitors, "{replicas: 2}"), "a 2/2");
}

#[test]
fn a_part_that_exists_only_when_enabled_is_not_rendered_otherwise() {
    let monitors = "[{name: a, selector: {a: b}, condition: '{{ .Values.ui.enabled | default false }}', replicas: '{{ .Values.ui.size }}'}]";
    for (values, expected) in [("{}", ""), ("{ui: {enabled: 'No'}}", ""), ("{ui: {enabled: 'YES', size: 2}}", "a 2")] {
        assert_eq!(summary(monitors, values), expected);
    }
    assert!(
        summary(monitors, "{ui: {enabled: maybe}}").starts_with(r#"spec.monitors[0].condition: "maybe" is neither"#)
    );
}

#[test]
fn a_sum_over_shards() {
    let sum = "{{ $n := 0 }}{{ range .Values.shards }}{{ $n = add $n .replicas }}{{ end }}{{ $n }}";
    let monitors = format!("[{{name: a, selector: {{a: b}}, replicas: '{sum}'}}]");
    assert_eq!(summary(&monitors, "{shards: [{replicas: 2}, {replicas: 3}]}"), "a 5");
}

#[test]
fn a_monitor_per_entry_of_a_list_or_map_falls_back_to_a_default_count() {
    let monitors = r#"[{forEach: '{{ toJson .Values.pools }}', name: 'p-{{ .Key }}', selector: {a: b},
        replicas: '{{ dig "size" .Values.n .Item }}', condition: '{{ not .Item.paused }}'}]"#;
    assert_eq!(summary(monitors, "{pools: [{size: 3}, {paused: true}, {}]}"), "p-0 3, p-2 1");
    assert_eq!(summary(monitors, "{pools: {gpu: {size: 0}, cpu: {}}}"), "p-cpu 1, p-gpu 0");
    assert_eq!(summary(monitors, "{}"), "");
}

#[test]
fn nested_maps_give_zones_by_pools() {
    let pairs = r#""{{ range $zone, $pools := .Values.zones }}{{ range $pool, $size := $pools }}\n{{ $zone }}-{{ $pool }}: {{ $size }}{{ end }}{{ end }}""#;
    let monitors =
        format!("[{{forEach: {pairs}, name: '{{{{ .Key }}}}', selector: {{a: b}}, replicas: '{{{{ .Item }}}}'}}]");
    assert_eq!(
        summary(&monitors, "{zones: {east: {hot: 2, cold: 1}, west: {hot: 3}}}"),
        "east-cold 1, east-hot 2, west-hot 3"
    );
}

#[test]
fn a_list_that_is_printed_as_go_does_is_refused_rather_than_misread() {
    for list in ["{{ .Values.all }}", "{{ toString .Values.all }}", "zones: {{ .Values.all }}"] {
        let monitors = format!("[{{forEach: '{list}', name: 'm-{{{{ .Key }}}}', selector: {{a: b}}}}]");
        for values in ["{all: [a, b]}", "{all: [1]}", "{all: ['a,b']}", "{all: {a: 1}}"] {
            let said = summary(&monitors, values);
            assert!(
                said.starts_with("spec.monitors[0].forEach: ") && said.contains("toJson"),
                "{list} {values}: {said}"
            );
        }
    }
    let monitors = "[{forEach: '{{ toYaml .Values.all }}', name: '{{ .Item }}', selector: {a: b}, replicas: 1}]";
    assert_eq!(summary(monitors, "{all: [a, b]}"), "a 1, b 1");
}

#[test]
fn a_selector_that_fails_gives_no_monitor_rather_than_a_wider_one() {
    let role = "role: '{{ toJson .Values.role }}'";
    for selector in [
        "a: b, role: '{{ .Values.role }}'".to_owned(),
        role.to_owned(),
        format!("{role}, matchExpressions: [{{key: a, operator: DoesNotExist}}]"),
    ] {
        let said = summary(&format!("[{{name: a, selector: {{{selector}}}}}]"), "{}");
        assert!(said.starts_with("spec.monitors[0].selector.role: "), "{said}");
    }
}

fn only_monitor(world: &World) -> Value {
    objects(&attached(world, "db", &Contents::new()).unwrap()).remove(0)
}

#[test]
fn a_selector_label_that_gives_null_is_left_out() {
    let world = world("[{name: a, selector: {a: b, role: '{{ toJson .Values.role }}'}}]", "{}");
    assert_eq!(only_monitor(&world)["spec"]["selector"], json!({"a": "b"}));
}

#[test]
fn the_line_break_of_a_yaml_block_is_dropped() {
    let monitors =
        r#"[{name: "{{ .Release.Name }}\n", selector: {a: "b\n"}, labels: {c: "{{ .Values.n }}\n"}, replicas: "2\n"}]"#;
    let monitor = only_monitor(&world(monitors, "{}"));
    assert_eq!((&monitor["metadata"]["name"], &monitor["metadata"]["labels"]["c"]), (&json!("db"), &json!("1")));
    assert_eq!(monitor["spec"], json!({"selector": {"a": "b"}, "replicas": 2}));
}

#[test]
fn a_kind_that_is_no_valid_template_is_refused_but_still_copied_once_stored() {
    let monitors = "[{name: a, selector: {a: b}, kind: '{{ .Nope }}', type: '{{ open'}]";
    World::default().rejects(&template("t", "{prefix: db}", monitors), "spec.monitors[0].kind", r#"no field "Nope""#);
    World::default().rejects(&template("t", "{prefix: db}", monitors), "spec.monitors[0].type", "does not parse");
    let monitor = only_monitor(&world(monitors, "{}"));
    assert_eq!((&monitor["spec"]["kind"], &monitor["spec"]["type"]), (&json!("{{ .Nope }}"), &json!("{{ open")));
}

#[test]
fn a_template_is_tried_on_its_own_defaults() {
    let with = |fields: &str| {
        let release = "{prefix: shard-, defaults: {p: small, blank: '', eula: false, pools: [{}]}}";
        template("t", release, &format!("[{{name: a, selector: {{a: b}}, {fields}}}]"))
    };
    let world = World::default();
    for (fields, field, part) in [
        ("replicas: '{{ .Values.p }}'", "replicas", r#"release.defaults: "small" is not a count"#),
        ("labels: {a: '{{ .Release.Name }}!'}", "labels.a", "not a valid label value"),
        ("labels: {a: '{{ .Values.p | quote }}'}", "labels.a", "drop `quote`"),
        ("labels: {a: '{{ quote .Values.p }}'}", "labels.a", "drop `quote`"),
        ("condition: 'no', replicas: '{{ .Values.size | quote }}'", "replicas", "drop `quote`"),
    ] {
        world.rejects(&with(fields), &format!("spec.monitors[0].{field}"), part);
        assert!(!World::of(&with(fields)).observed().template("t").unwrap().problems.refuses(), "{fields}");
    }
    for fields in [
        "replicas: '{{ .Values.size }}'",
        r#"replicas: '{{ required "set it" .Values.size }}'"#,
        r#"replicas: '{{ required "set it" .Values.blank }}'"#,
        r#"replicas: '{{ required "set it" (index .Values "a-b") }}'"#,
        r#"replicas: '{{ .Release.Name | trimPrefix "shard-" }}'"#,
    ] {
        let warnings = world.accepts(&with(fields)).to_string();
        assert!(!warnings.contains("fails with"), "{warnings}");
    }
    let relaxed =
        with("replicas: '{{ .Values.p }}'").replacen('}', ", annotations: {stackgate.dev/admission: warn}}", 1);
    for doubtful in [
        relaxed,
        with("forEach: '{{ toJson .Values.pools }}', replicas: '{{ .Item.min }}'"),
        with(r#"replicas: '{{ if not .Values.eula }}{{ fail "accept it" }}{{ end }}'"#),
    ] {
        assert!(
            world.accepts(&doubtful).to_string().contains("fails with the values of release.defaults"),
            "{doubtful}"
        );
    }
}

#[test]
fn a_failure_that_holds_nothing_of_a_secret_is_shown_although_the_secret_enables_the_monitor() {
    let secret = contents(&[(Kind::Secret, "s", "values.yaml", "{enabled: true}")]);
    let monitors = "[{name: 'm-{{ .Key }}', selector: {a: b}, forEach: '{{ toJson .Values.pools }}',
        condition: '{{ .Values.enabled | default false }}', minReplicas: '{{ .Item.min }}'}]";
    for (pool, expected) in [("{}", ".Item.min has no value"), ("{min: few}", r#""few" is not a count"#)] {
        let spec = format!("{{values: {{pools: [{pool}]}}, valuesFrom: [{{kind: Secret, name: s}}]}}");
        let said = attached(&world(monitors, &spec), "db", &secret).unwrap_err().to_string();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_conflict_names_the_monitor_unless_its_name_is_from_a_secret() {
    let secret = contents(&[(Kind::Secret, "s", "values.yaml", "{pw: taken}")]);
    for (name, is_named) in [("taken", true), ("{{ .Values.pw }}", false)] {
        let world =
            world(&format!("[{{name: '{name}', selector: {{a: b}}}}]"), "{valuesFrom: [{kind: Secret, name: s}]}")
                .with("{kind: WorkloadMonitor, metadata: {name: taken}, spec: {selector: {a: b}}}");
        let (_, conflict) = attached(&world, "db", &secret).unwrap().conflicts.pop_first().unwrap();
        assert_eq!(conflict.message.contains("taken"), is_named, "{conflict}");
    }
}

#[test]
fn the_longest_prefix_wins_and_then_the_first_name() {
    let templates = [
        ("a-chart", "{chart: redis}"),
        ("b-chart", "{chart: redis}"),
        ("short", "{prefix: db-, excludePrefixes: [db-test]}"),
        ("z-long", "{prefix: db-main, selector: {tier: data}}"),
        ("unmet", "{prefix: db-main-1, selector: {tier: web}}"),
    ];
    let history = "status: {history: [{status: failed, chartName: other}, {status: deployed, chartName: redis}]}";
    for (name, rest, expected) in [
        ("db-main-1", "spec: {chart: {spec: {chart: redis}}}", Some("z-long")),
        ("db-other", "spec: {}", Some("short")),
        ("db-test-1", "spec: {}", None),
        ("cache", "spec: {chart: {spec: {chart: ./charts/redis}}}", Some("a-chart")),
        ("cache", "spec: {chartRef: {name: redis}}", None),
        ("cache", history, Some("a-chart")),
        ("db-other", "spec: {kubeConfig: {secretRef: {name: far}}}", None),
    ] {
        let world = templates
            .iter()
            .fold(World::of(&release(name, rest)), |w, (name, rule)| w.with(&template(name, rule, "[]")));
        let release = world.observed().release(&Kind::HelmRelease.id("shop", name)).unwrap();
        assert_eq!(matching(&release, world.observed()).as_ref().map(|found| found.name()), expected, "{name} {rest}");
    }
}

#[test]
fn a_namespace_selector_limits_where_a_template_matches() {
    let picky = "{kind: Template, metadata: {name: t}, spec: {release: {prefix: db}, namespaceSelector: {env: prod}}}";
    for (env, matches) in [("prod", true), ("dev", false)] {
        let namespace = format!("{{kind: Namespace, metadata: {{name: shop, labels: {{env: {env}}}}}}}");
        let world = World::of(picky).with(&namespace).with(&release("db", "spec: {}"));
        let release = world.observed().release(&Kind::HelmRelease.id("shop", "db")).unwrap();
        assert_eq!(matching(&release, world.observed()).is_some(), matches);
    }
}

#[test]
fn a_release_is_named_as_flux_names_it() {
    let long = "a".repeat(54);
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&long));
    for (name, spec, expected) in [
        ("db", "{}", ("db".to_owned(), "shop")),
        ("db", "{targetNamespace: far}", ("far-db".to_owned(), "far")),
        ("db", "{targetNamespace: far, releaseName: mine}", ("mine".to_owned(), "far")),
        (&long[..53], "{}", (long[..53].to_owned(), "shop")),
        (&long, "{}", (format!("{}-{}", &long[..40], &hash[..12]), "shop")),
    ] {
        let world = World::of(&release(name, &format!("spec: {spec}")));
        let release = world.observed().release(&Kind::HelmRelease.id("shop", name)).unwrap();
        assert_eq!((release.release_name(), release.release_namespace()), expected);
    }
}

#[test]
fn values_merge_in_flux_order_over_the_defaults() {
    let spec = "spec: {values: {a: {inline: 4, gone: null}, list: [9]}, valuesFrom: [
        {kind: ConfigMap, name: one}, {kind: Secret, name: two, valuesKey: more}, {kind: ConfigMap, name: empty},
        {kind: Secret, name: size, valuesKey: v, targetPath: a.set}, {kind: Secret, name: size, valuesKey: v, targetPath: text, literal: true},
        {kind: ConfigMap, name: missing, optional: true}, {kind: ConfigMap, name: one, valuesKey: missing, optional: true}]}";
    let contents = contents(&[
        (
            Kind::ConfigMap,
            "one",
            "values.yaml",
            "a: {one: 2, two: 2, inline: 2}\nlist: [1, 2]\nflag: 1\nflag: yes\nports: {80: web}",
        ),
        (Kind::Secret, "two", "more", "a: {two: 3}"),
        (Kind::ConfigMap, "empty", "values.yaml", "# nothing"),
        (Kind::Secret, "size", "v", "7"),
    ]);
    let release = World::of(&release("db", spec)).observed().release(&Kind::HelmRelease.id("shop", "db")).unwrap();
    let defaults = json!({"a": {"kept": 1, "one": 1, "gone": 1}}).as_object().unwrap().clone();
    let a = json!({"kept": 1, "one": 2, "two": 3, "inline": 4, "set": 7});
    assert_eq!(
        Value::from(values::merged(defaults, &release, &contents, true).unwrap()),
        json!({"a": a, "list": [9], "flag": true, "text": "7", "ports": {"80": "web"}})
    );
}

#[test]
fn a_target_path_beats_an_inline_value_only_where_it_does_in_flux() {
    let shared = format!("anchor: &a 1\ncopies: [{}]\nknown: {{}}", "*a, ".repeat(200));
    let contents = contents(&[(Kind::ConfigMap, "first", "values.yaml", &shared), (Kind::Secret, "size", "v", "7")]);
    for (path, pointer, expected) in
        [("top", "/top", 1), ("known.size", "/known/size", 1), ("own.size", "/own/size", 7), ("list[0]", "/list/0", 7)]
    {
        let spec = format!(
            "spec: {{values: {{top: 1, known: {{size: 1}}, own: {{size: 1}}, list: [1]}}, valuesFrom: [
                {{kind: ConfigMap, name: first}}, {{kind: Secret, name: size, valuesKey: v, targetPath: '{path}'}}]}}"
        );
        let release = World::of(&release("db", &spec)).observed().release(&Kind::HelmRelease.id("shop", "db")).unwrap();
        let values = Value::from(values::merged(serde_json::Map::new(), &release, &contents, true).unwrap());
        assert_eq!(values.pointer(pointer).unwrap(), expected, "{path}");
    }
}

#[test]
fn values_that_cannot_be_had_are_named_and_never_quoted() {
    let world = world(ONE, "{valuesFrom: [{kind: Secret, name: s}]}");
    for (key, text, expected) in
        [("other", "", r#"has no key "values.yaml""#), ("values.yaml", "{hunter2", "is not a YAML map")]
    {
        let said = attached(&world, "db", &contents(&[(Kind::Secret, "s", key, text)])).unwrap_err().to_string();
        assert!(
            said.starts_with("spec.valuesFrom[0]: ") && said.contains(expected) && !said.contains("hunter2"),
            "{said}"
        );
    }
    assert!(attached(&world, "db", &Contents::new()).unwrap_err().to_string().contains(r#"Secret "s" does not exist"#));
}

#[test]
fn no_failure_repeats_what_a_secret_holds() {
    let secret = contents(&[(Kind::Secret, "s", "values.yaml", "{pw: hunter2, twice: [hunter2, hunter2]}")]);
    let said = |fields: &str| {
        let world = world(&format!("[{{selector: {{a: b}}, {fields}}}]"), "{valuesFrom: [{kind: Secret, name: s}]}");
        attached(&world, "db", &secret).unwrap_err().to_string()
    };
    for fields in [
        "name: a, replicas: '{{ .Values.pw }}'",
        "name: a, replicas: '{{ fail .Values.pw }}'",
        "name: a, condition: '{{ .Values.pw }}'",
        "name: '{{ .Values.pw }}!'",
        "name: a, labels: {a: '{{ .Values.pw }}!'}",
        "name: '{{ .Item }}', forEach: '{{ toJson .Values.twice }}'",
    ] {
        let said = said(fields);
        assert!(said.contains("the cause is not shown") && !said.contains("hunter2"), "{said}");
    }
    assert!(said("name: a, replicas: '{{ .Values.typo }}'").contains(".Values.typo has no value"));
}

#[test]
fn monitors_go_to_another_namespace_only_once_flux_has_installed_there() {
    for (history, expected) in [
        ("[]", None),
        ("[{status: failed, namespace: far}]", None),
        ("[{status: deployed, namespace: shop}]", None),
        ("[{status: uninstalled, namespace: far}, {status: superseded, namespace: far}]", None),
        ("[{status: failed, namespace: far}, {status: deployed, namespace: far}]", Some("far/far-db")),
    ] {
        let world = world(ONE, "{}")
            .with(&release("db", &format!("spec: {{targetNamespace: far}}, status: {{history: {history}}}")));
        let attachment = attached(&world, "db", &Contents::new()).unwrap();
        assert_eq!(attachment.monitors.first().map(|child| child.id.qualified()).as_deref(), expected, "{history}");
    }
}

#[test]
fn monitors_stay_while_their_release_or_template_does_not_decode() {
    let mut world = world(ONE, "{}");
    let monitor = objects(&attached(&world, "db", &Contents::new()).unwrap()).remove(0).to_string();
    world = world.with(&monitor).with("{kind: Template, metadata: {name: t}, spec: {monitors: 1}}");
    assert!(
        attached(&world, "db", &Contents::new()).unwrap_err().to_string().starts_with("spec.monitors: invalid type")
    );

    world = world.with(&template("t", "{prefix: other}", ONE));
    assert_eq!(attached(&world, "db", &Contents::new()).unwrap().obsolete.len(), 1);

    world = world.with(&release("db", "spec: {suspend: hunter2}"));
    let said = attached(&world, "db", &Contents::new()).unwrap_err().to_string();
    assert_eq!(said, "spec.suspend: has a form that Stackgate cannot read");
}

#[test]
fn a_release_template_is_checked_by_itself() {
    let world = World::default();
    for (release, monitors, path, part) in [
        ("{}", "[]", "spec.release", "would match every HelmRelease"),
        ("{prefix: DB}", "[]", "spec.release.prefix", "cannot begin"),
        ("{prefix: db-, excludePrefixes: [d]}", "[]", "spec.release.excludePrefixes[0]", "excludes all"),
        ("{selector: {}}", "[]", "spec.release.selector", "is empty"),
        ("{selector: {a: 'b c'}}", "[]", "spec.release.selector.a", "not a valid label value"),
        ("{chart: c}, variables: {a: {}}", "[]", "spec.variables", "is for Components"),
        ("{chart: c}", "[{name: a}]", "spec.monitors[0].selector", "would select every pod"),
        ("{chart: c}", "[{name: '{{ .Name }}', selector: {a: b}}]", "spec.monitors[0].name", r#"no field "Name""#),
        (
            "{chart: c}",
            "[{name: '{{ .Release.Nmae }}', selector: {a: b}}]",
            "spec.monitors[0].name",
            r#"did you mean "Name"?"#,
        ),
    ] {
        world.rejects(&template("t", release, monitors), path, part);
    }
    let monitors = "[{name: '{{ .Values.free.x }}{{ .Values.db.szie }}', selector: {a: b}, kind: '{{ .Chart.Name }}'}]";
    let warnings = world.accepts(&template("t", "{chart: c, defaults: {free: {}, db: {size: 1}}}", monitors));
    assert_eq!(
        warnings.to_string(),
        r#"spec.monitors[0].name: .Values.db has no default for "szie"; did you mean "size"?"#
    );
}

fn impact(world: &World, template: &str) -> Problems {
    let (id, new) = world.read(template);
    let (edit, mut found) = (Edit::new(id.clone(), world.observed().get(&id), new), ReleaseImpact::default());
    for release in edit.affected_releases(world.observed()) {
        found.add(&edit, &release, &Contents::new(), world.observed());
    }
    found.report(&edit)
}

#[test]
fn impact_is_on_the_releases_that_work_now() {
    let world =
        world(ONE, "{}").with(&release("db-2", "spec: {}")).with(&release("db-bad", "spec: {values: {'n': x}}"));
    assert_eq!(impact(&world, &template("t", "{prefix: db, defaults: {'n': 2}}", ONE)).to_string(), "");

    let said = impact(&world, &template("t", "{prefix: db}", ONE)).to_string();
    assert!(said.starts_with("spec: this Template would break 2 HelmReleases;"), "{said}");
    assert!(said.contains("spec.monitors[0].replicas: would break shop/db-2: ") && !said.contains("db-bad"), "{said}");

    let newcomer = template("u", "{prefix: db-2}", ONE);
    assert!(impact(&world, &newcomer).refuses());
    let relaxed = |template: &str| template.replacen('}', ", annotations: {stackgate.dev/admission: warn}}", 1);
    let warnings = impact(&world, &relaxed(&newcomer));
    assert!(!warnings.refuses() && warnings.to_string().contains("will break shop/db-2"), "{warnings}");

    let colliding = impact(&world, &relaxed(&template("t", "{prefix: db}", "[{name: same, selector: {a: b}}]")));
    assert!(colliding.refuses() && colliding.to_string().contains("and so would shop/db;"), "{colliding}");
}
