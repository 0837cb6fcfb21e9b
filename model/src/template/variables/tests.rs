//! Nested variables, lists of Components, and values that come from a Stack or under a former name.

use serde_json::{Value, json};

use crate::{CachedObject, Cause, Kind, Problems, ResolvedComponent, observed::Query, plan::plan_after, world::World};

/// A Template with further `fields`, whose container has the one argument `argument`.
fn template(fields: &str, argument: &str) -> String {
    let pod = json!({"containers": [{"name": "app", "image": "app:1", "args": [argument]}]});
    format!("{{kind: Template, metadata: {{name: web}}, spec: {{runtime: {{pod: {pod} }}, {fields} }} }}")
}

fn declaring(variables: &str) -> String {
    template(&format!("variables: {variables}"), "{{ toJson .Variables }}")
}

fn component(variables: &str) -> String {
    format!("{{kind: Component, metadata: {{name: web}}, spec: {{template: web, variables: {variables} }} }}")
}

fn stack(variables: &str) -> String {
    format!("{{kind: Stack, metadata: {{name: shop}}, spec: {{variables: {variables} }} }}")
}

fn argument(world: &World) -> String {
    let deployment = world.child("web", Kind::Deployment, "web");
    deployment["spec"]["template"]["spec"]["containers"][0]["args"][0].as_str().unwrap().to_owned()
}

fn values(world: World, given: &str) -> Value {
    serde_json::from_str(&argument(&world.with(&component(given)))).unwrap()
}

const NESTED: &str = "{
    db: {type: object, properties: {host: {pattern: '^[a-z]+$'}, port: {type: integer, default: 5432, maximum: 9000}}},
    limits: {type: object, properties: {cpu: {type: quantity, default: 1}}},
    routes: {type: array, default: [], properties: {path: {}, weight: {type: integer, default: 1}}}}";

#[test]
fn properties_are_typed_and_get_their_defaults() {
    let found = values(World::of(&declaring(NESTED)), "{db: {host: a, port: '80'}, routes: [{path: /}]}");
    let expected =
        json!({"db": {"host": "a", "port": 80}, "limits": {"cpu": "1"}, "routes": [{"path": "/", "weight": 1}]});
    assert_eq!(found, expected);
}

#[test]
fn a_property_is_refused_at_its_own_path() {
    let world = World::of(&declaring(NESTED));
    for (given, path, part) in [
        ("{}", "spec.variables.db.host", "is required"),
        ("{db: a}", "spec.variables.db", "is not an object"),
        ("{db: {host: A}}", "spec.variables.db.host", "does not match"),
        ("{db: {host: a, prot: 1}}", "spec.variables.db.prot", r#"did you mean "port"?"#),
        ("{db: {host: a, port: 9001}}", "spec.variables.db.port", "at most 9000"),
        ("{db: {host: a}, routes: [{path: /}, {weight: 2}]}", "spec.variables.routes[1].path", "is required"),
        ("{db: {host: a}, routes: [{path: /, weight: x}]}", "spec.variables.routes[0].weight", "not an integer"),
    ] {
        world.rejects(&component(given), path, part);
    }
}

#[test]
fn a_mistake_in_a_declaration_is_refused_at_any_depth() {
    for (declared, path, part) in [
        ("{type: object, properties: {a: {defualt: 1}}}", ".properties.a.defualt", r#"did you mean "default"?"#),
        (
            "{type: object, properties: {a: {type: object, properties: {b: {tpye: a}}}}}",
            ".properties.a.properties.b.tpye",
            "type",
        ),
        ("{type: object, properties: {a: {type: int}}}", ".properties.a.type", "unknown variant"),
        ("{type: object, properties: {a: {minimum: 1}}}", ".properties.a.minimum", "applies only to"),
        ("{type: object, default: {b: x}, properties: {a: {default: x}}}", ".default.b", "not among the `properties`"),
        ("{type: array, default: [{}], properties: {a: {}}}", ".default[0].a", "is required"),
        ("{properties: {a: {}}}", ".properties", "applies only to type object"),
        ("{type: array, items: {type: object, properties: {}}}", ".items", "beside `items`"),
        ("{formerly: [other]}", ".formerly[0]", r#"already a name of the variable "other""#),
        ("{type: array, items: component, fromStack: a}", ".fromStack", "only one Component"),
    ] {
        let variables = format!("{{other: {{}}, x: {declared} }}");
        World::default().rejects(&declaring(&variables), &format!("spec.variables.x{path}"), part);
    }
}

#[test]
fn reads_of_properties_are_checked_and_blamed() {
    let reading = |argument| template(&format!("variables: {NESTED}"), argument);
    let at = "spec.runtime.pod.containers[0].args[0]";
    World::default().rejects(&reading("{{ .Variables.db.hots }}"), at, r#"did you mean "host"?"#);
    World::default().rejects(&reading("{{ range .Variables.routes }}{{ .paht }}{{ end }}"), at, r#"mean "path"?"#);
    let world = World::of(&reading("{{ div 1 .Variables.db.port }}"));
    world.rejects(&component("{db: {host: a, port: 0}}"), "spec.variables.db.port", "divides by zero");
}

#[test]
fn a_stack_gives_the_value_unless_the_component_does() {
    let declared = declaring(
        "{size: {type: integer, fromStack: count, maximum: 5}, zones: {type: array, items: string, fromStack: zones, default: []},
          mail: {type: object, properties: {host: {fromStack: smtp, default: localhost}}}}",
    );
    let world = |variables| World::of(&declared).with(&stack(variables));
    let from_stack = json!({"size": 3, "zones": ["a", "b"], "mail": {"host": "relay"}});
    assert_eq!(values(world("{count: '3', zones: '[a, b]', smtp: relay}"), "{}"), from_stack);
    assert_eq!(
        values(world("{count: '3'}"), "{size: 4}"),
        json!({"size": 4, "zones": [], "mail": {"host": "localhost"}})
    );
    let too_many = r#"use at most 5 (from spec.variables.count of Stack "shop")"#;
    world("{count: '6'}").rejects(&component("{}"), "spec.variables.size", too_many);
    world("{}").rejects(&component("{}"), "spec.variables.size", r#"or set spec.variables.count in Stack "shop""#);
    let warnings = World::of(&declared).accepts(&component("{}"));
    assert_eq!(warnings.iter().map(|problem| problem.cause).collect::<Vec<_>>(), [Cause::StackNotFound]);
}

#[test]
fn a_former_name_and_a_deprecated_variable_work_with_a_warning() {
    let declared = declaring(
        "{workers: {type: integer, default: 1, formerly: [threads]}, mode: {default: a, deprecated: it has no effect}}",
    );
    let world = World::of(&declared);
    assert!(world.accepts(&component("{workers: 2}")).is_empty());
    assert_eq!(
        world.accepts(&component("{threads: 2, mode: b}")).to_string(),
        r#"spec.variables.mode: is deprecated: it has no effect [variable-deprecated]; spec.variables.threads: is now called "workers"; rename it [variable-renamed]"#
    );
    world.rejects(&component("{threads: many}"), "spec.variables.threads", "not an integer");
    world.rejects(&component("{threads: 2, workers: 3}"), "spec.variables.threads", r#"keep only "workers""#);
    assert_eq!(values(world, "{threads: 2}")["workers"], 2);
}

/// What is wrong with going from one Template and its Component's values to another.
fn edit(before: (&str, &str), after: (&str, &str)) -> Problems {
    let previous = World::of(before.0).with(&component(before.1)).plan("web").unwrap();
    let world = World::of(after.0).with(&component(after.1));
    plan_after(Some(&previous), &ResolvedComponent::new(&world.component("web"), world.observed()))
        .err()
        .unwrap_or_default()
}

#[test]
fn an_immutable_value_holds_when_nested_and_when_renamed() {
    let one = "{db: {type: object, properties: {name: {immutable: true}, pool: {default: a}}}}";
    let renamed = "{store: {type: object, formerly: [db], properties: {title: {immutable: true, formerly: [name]}}}}";
    let whole = "{db: {type: object, immutable: true, properties: {name: {}}}}";
    let grown = "{db: {type: object, immutable: true, properties: {name: {}, pool: {default: a}}}}";
    let free = "{db: {type: object, immutable: true}}";
    let list = "{db: {type: array, properties: {name: {immutable: true}}}}";
    for (before, after, refused) in [
        ((one, "{db: {name: a}}"), (one, "{db: {name: a, pool: b}}"), None),
        ((one, "{db: {name: a}}"), (one, "{db: {name: b}}"), Some("db.name")),
        ((one, "{db: {name: a}}"), (renamed, "{store: {title: a}}"), None),
        ((one, "{db: {name: a}}"), (renamed, "{store: {title: b}}"), Some("store.title")),
        ((whole, "{db: {name: a}}"), (grown, "{db: {name: a}}"), None),
        ((whole, "{db: {name: a}}"), (grown, "{db: {name: b}}"), Some("db.name")),
        ((free, "{db: {name: a}}"), (grown, "{db: {name: a}}"), None),
        ((free, "{db: {name: a}}"), (grown, "{db: {name: b}}"), Some("db")),
        ((list, "{db: [{name: a}]}"), (list, "{db: [{name: a}, {name: b}]}"), None),
        ((list, "{db: [{name: a}]}"), (list, "{db: [{name: b}]}"), Some("db[0].name")),
    ] {
        let problems = edit((&declaring(before.0), before.1), (&declaring(after.0), after.1));
        let paths: Vec<_> = problems.refusals().map(|problem| (problem.cause, problem.path.to_string())).collect();
        let expected = refused.map(|path| (Cause::Immutable, format!("spec.variables.{path}")));
        assert_eq!(paths, Vec::from_iter(expected), "{after:?}: {problems}");
    }
}

#[test]
fn a_property_that_feeds_secret_config_is_never_shown() {
    let with_output = |output: &str| {
        let fields = format!(
            "variables: {{db: {{type: object, properties: {{user: {{enum: [app]}}, pin: {{pattern: '^a', fromStack: pin}} }} }} }},
             config: {{secret: true, defaults: {{pin: '{{{{ .Variables.db.pin }}}}'}} }}, outputs: {{out: '{{{{ {output} }}}}'}}"
        );
        template(&fields, "a")
    };
    let world = World::of(&with_output(".Variables.db.user")).with(&stack("{pin: hunter2}"));
    for given in ["{db: {user: root, pin: hunter2}}", "{db: {user: root}}", "{db: [hunter2]}"] {
        let problems = world.judge(&component(given));
        assert!(problems.refuses() && !problems.to_string().contains("hunter2"), "{problems}");
    }
    world.rejects(&component("{db: {user: root}}"), "spec.variables.db.user", r#""root" is not allowed"#);
    for output in [".Variables.db.pin", "toJson .Variables.db", ".Stack.Variables.pin"] {
        World::default().rejects(&with_output(output), "spec.outputs.out", "feeds secret config");
    }
}

const PEERS: &str = "
    kind: Template
    metadata: {name: peer}
    spec:
      keys: [{name: token}]
      outputs: {url: 'http://{{ .Name }}'}
      runtime: {port: 80, pod: {containers: [{name: a, image: 'a:1', ports: [{containerPort: 80}]}]}}
    ---
    {kind: Component, metadata: {name: a}, spec: {template: peer}}
    ---
    {kind: Component, metadata: {name: b}, spec: {template: peer}}";

#[test]
fn each_component_in_a_list_or_a_property_is_read_and_depended_on() {
    let variables = "variables: {peers: {type: array, items: component, template: peer},
        to: {type: object, properties: {main: {type: component, fromStack: main}, spare: {type: component, default: ''}}}}";
    let source = "{{ range .Variables.peers }}{{ .Outputs.url }}:{{ .Port }}/{{ .Keys.token.Secret }} {{ end }}\
                  {{ .Variables.to.main.Name }}{{ with .Variables.to.spare }} {{ .Name }}{{ end }}";
    let world = World::of(PEERS).with(&template(variables, source)).with(&stack("{main: b}"));
    let waiting = world.accepts(&component("{peers: [a, c]}")).to_string();
    assert!(waiting.starts_with(r#"spec.variables.peers[1]: Component "c" does not exist yet"#), "{waiting}");
    world.rejects(&component("{peers: [a, '']}"), "spec.variables.peers[1]", "is empty");
    world.rejects(&component("{peers: [a, web]}"), "spec.variables.peers[1]", "makes a cycle");
    let slip = template(variables, "{{ range .Variables.peers }}{{ .Outputs.uri }}{{ end }}");
    world.rejects(&slip, "spec.runtime.pod", r#".Variables.peers[].Outputs.uri: Template "peer" has no such output"#);

    let world = world.with(&component("{peers: [a]}"));
    assert_eq!(argument(&world), "http://a:80/a-token b");
    let web = world.component("web");
    assert_eq!(ResolvedComponent::new(&web, world.observed()).depends_on(), ["a", "b"]);
    assert!(CachedObject::Component(web).indexed_by().contains(&Query::Referring(Kind::Component.id("shop", "a"))));
}

#[test]
fn only_a_property_with_enum_may_decide_what_is_granted() {
    let granting = |verb: &str| {
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
            "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}],
        });
        let variables = "{may: {type: object, properties: {verb: {enum: [get, list]}, free: {}}}, peer: {type: component, enum: [a]}}";
        template(
            &format!(
                "variables: {variables}, namespaceSelector: {{a: b}}, resources: [{{name: role, object: {role} }}]"
            ),
            "a",
        )
    };
    World::default().accepts(&granting("{{ .Variables.may.verb }}"));
    for verb in ["{{ .Variables.may.free }}", "{{ toJson .Variables.may }}", "{{ .Variables.peer.Outputs.verb }}"] {
        World::default().rejects(
            &granting(verb),
            "spec.resources[0].object.rules[0].verbs[0]",
            "a tenant could choose",
        );
    }
}
