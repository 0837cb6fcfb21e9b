//! A dry run judges each object of a commit against the old state.

use super::{POD, component, impact, template};
use crate::{Cause, world::World};

fn relaxed(object: &str) -> String {
    object.replacen("}, spec", ", annotations: {stackgate.dev/admission: warn}}, spec", 1)
}

#[test]
fn warn_admits_what_another_object_could_cure_and_still_gives_no_plan() {
    let table = [
        ("variables: {size: {type: integer, maximum: 4}}", "variables: {size: 8}"),
        ("variables: {size: {type: integer}}", "variables: {size: big}"),
        ("variables: {size: {enum: [a]}}", "variables: {size: b}"),
        ("variables: {size: {}}", ""),
        ("config: {}", "config: {new: x}, variables: {new: x}"),
        ("", "ingress: {host: a.example.com}"),
        (&format!("runtime: {{port: 80, {POD}}}"), "serviceType: LoadBalancer"),
        ("", "storage: {data: {size: 1Gi}}"),
        ("", "keys: {admin: {secretRef: {name: mine}}}"),
        ("namespaceSelector: {team: a}", ""),
        ("config: {defaults: {a: '{{ .Stack.Variables.region }}'}}", ""),
        ("config: {defaults: {a: '{{ .Version }}'}}", ""),
        ("", "dependsOn: [front]"),
        ("role: Resource", "dependsOn: [other]"),
        ("variables: {db: {type: component, template: db}}", "variables: {db: other}"),
    ];
    for (declared, spec) in table {
        let world = World::of(&template("web", declared))
            .with("{kind: Stack, metadata: {name: shop}, spec: {}}")
            .with(&template("plain", ""))
            .with(&component("other", "plain", ""))
            .with(&component("front", "plain", "dependsOn: [web]"));
        let web = component("web", "web", spec);
        assert!(world.judge(&web).refuses(), "{declared} {spec}");
        assert!(!world.accepts(&relaxed(&web)).is_empty(), "{declared} {spec}");
        assert!(world.with(&relaxed(&web)).plan("web").unwrap_err().refuses(), "{declared} {spec}");
    }
}

#[test]
fn warn_relaxes_neither_a_components_own_faults_nor_what_guards_data() {
    let declared = "variables: {shards: {type: integer, default: 1, maximum: 4, immutable: true}}, config: {}, \
                    storage: [{name: data, size: 2Gi}]";
    let world = World::of(&template("web", declared)).with(&component("web", "web", ""));
    let table = [
        ("replicas: -1", "spec.replicas", "use 0 or more"),
        ("dependsOn: [web]", "spec.dependsOn[0]", "makes a cycle"),
        ("dependsOn: [A]", "spec.dependsOn[0]", ""),
        ("ingress: {host: 'http://a'}", "spec.ingress.host", "not a host name"),
        ("storage: {data: {size: big}}", "spec.storage.data.size", ""),
        ("storage: {data: {size: 1Gi}}", "spec.storage.data.size", "cannot shrink"),
        ("replicas: 2", "spec.replicas", "two writers"),
        ("variables: {shards: 2}", "spec.variables.shards", "cannot change"),
        ("variables: {shards: 8}", "spec.variables.shards", "cannot change"),
    ];
    for (spec, path, part) in table {
        world.rejects(&relaxed(&component("web", "web", spec)), path, part);
    }
    let taken = world.with("{kind: ConfigMap, metadata: {name: taken-env}}");
    taken.rejects(&relaxed(&component("taken", "web", "")), "metadata.name", "someone else's");
}

#[test]
fn warn_lets_a_template_read_a_key_that_another_is_about_to_get() {
    let world = World::of(&template("db", ""));
    let reads = "variables: {db: {type: component, template: db}}, \
                 config: {defaults: {a: '{{ .Variables.db.Keys.admin.Secret }}'}}";
    world.rejects(&template("app", reads), "spec.config.defaults.a", "has no such key");
    assert!(world.accepts(&relaxed(&template("app", reads))).to_string().contains("has no such key"));
    world.rejects(&relaxed(&template("app", "category: a b")), "spec.category", "label value");
}

#[test]
fn a_component_waits_for_a_stack_that_is_not_there_but_one_that_runs_may_not_be_made_to() {
    for read in [".Version", ".Stack.Variables.region"] {
        let needy = template("web", &format!("config: {{defaults: {{a: '{{{{ {read} }}}}'}}}}"));
        let web = component("web", "web", "");
        let warnings = World::of(&needy).accepts(&web);
        assert!(warnings.to_string().contains(r#"Stack "shop" may not have been applied yet"#), "{warnings}");
        let problems = World::of(&needy).with(&web).plan("web").unwrap_err();
        assert_eq!(problems.iter().map(|problem| problem.cause).collect::<Vec<_>>(), [Cause::StackNotFound]);
        assert!(impact(&World::of(&template("web", "")).with(&web), &needy).refuses());

        let report = impact(&World::of(&needy).with(&web), "{kind: Stack, metadata: {name: shop}, spec: {}}");
        assert!(!report.refuses() && report.to_string().contains("does not fit shop/web"), "{report}");
    }
}
