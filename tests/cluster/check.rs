//! `stackgate check` and `render`, and the frame of the command line. None of it has a cluster.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use stackgate_harness::{Output, Sandbox, Tool, kubernetes_has};

use crate::STACKGATE;

const TEMPLATE: &str = r#"apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: web
spec:
  variables:
    workers: {type: integer, default: 2}
  config:
    additionalKeys: "^x"
    defaults: {greeting: hello}
  keys:
    - {name: admin, key: password, prefix: pw_}
  runtime:
    port: 80
    pod:
      containers:
        - {name: web, image: nginx, args: ["--workers={{ .Variables.workers }}"]}
"#;

const COMPONENT: &str = "apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: front
  namespace: shop
spec:
  template: web
  variables:
    workers: 4
  config:
    greeting: grüezi
";

/// A folder to work in.
struct Desk(Sandbox);

impl Desk {
    fn new() -> Self {
        let desk = Self(Sandbox::create());
        desk.0.write("template.yaml", TEMPLATE);
        desk
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.0.command(STACKGATE);
        command.current_dir(self.0.path()).args(args).env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command
    }

    fn run(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Output {
        Output::of(&mut self.command(args), stdin)
    }

    /// What kubectl makes of a file.
    fn kubectl_reads(&self, bytes: impl AsRef<[u8]>) -> Vec<Value> {
        let mut kubectl = self.0.command(Tool::Kubectl.path());
        let read = Output::of(kubectl.args(["patch", "--local", "--type=merge", "-p={}", "-o=json", "-f=-"]), bytes);
        serde_json::Deserializer::from_str(&read.succeeded().stdout).into_iter().map(Result::unwrap).collect()
    }
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).expect(name)
}

#[test]
fn a_problem_reads_like_a_compilers_and_comes_as_json_too() {
    let desk = Desk::new();
    desk.0.write("front.yaml", COMPONENT.replace("variables", "varaibles"));
    let checked = desk.run(&["check", "template.yaml", "front.yaml"], "");
    let expected = r#"error: spec.varaibles: unknown field; did you mean "variables"?
 --> front.yaml:8:3
  |
8 |   varaibles:
  |   ^^^^^^^^^ in Component shop/front

Checked 2 objects: 1 error, 0 warnings.
Only a cluster can judge:
"#;
    assert!(checked.code == Some(1) && checked.stdout.starts_with(expected), "{checked}");

    let checked = desk.run(&["check", "--output=json", "template.yaml", "front.yaml"], "");
    let report: Value = serde_json::from_str(&checked.stdout).unwrap();
    let problem = json!({
        "code": "invalid", "severity": "error",
        "file": "front.yaml",
        "line": 8,
        "column": 3,
        "object": {"kind": "Component", "namespace": "shop", "name": "front"},
        "field": "spec.varaibles",
        "message": r#"unknown field; did you mean "variables"?"#,
    });
    assert_eq!((checked.code, &report["errors"], &report["problems"]), (Some(1), &json!(1), &json!([problem])));
    assert!(report["clusterOnly"].to_string().contains("preflight"), "{report}");
}

#[test]
fn a_long_line_is_cut_and_keeps_its_column() {
    let line = format!("{{apiVersion: stackgate.dev/v1alpha1,{}kind: Stak}}", " ".repeat(1000));
    let checked = Desk::new().run(&["check", "-"], line);
    assert!(checked.stdout.contains("--> <stdin>:1:1037\n") && checked.stdout.len() < 600, "{checked}");
}

#[test]
fn what_may_not_have_been_applied_yet_is_a_warning_for_check_and_stops_render() {
    let desk = Desk::new();
    let checked = desk.run(&["check", "-"], COMPONENT).succeeded();
    assert!(checked.stdout.starts_with(r#"warning: spec.template: Template "web" does not exist yet"#), "{checked}");
    assert_eq!(desk.run(&["check", "--warnings-as-errors", "-"], COMPONENT).code, Some(1));

    let rendered = desk.run(&["render", "-"], COMPONENT);
    assert_eq!((rendered.code, &*rendered.stdout), (Some(1), ""));
    assert!(
        rendered.stderr.starts_with("error: spec.template: ") && !rendered.stderr.contains("warning:"),
        "{rendered}"
    );
}

#[test]
fn a_broken_template_is_reported_once_and_not_for_each_of_its_components() {
    let broken = TEMPLATE.replace(".Variables.workers", ".Variables.wrokers");
    let checked = Desk::new().run(&["check", "-"], format!("{COMPONENT}---\n{broken}"));
    assert!(checked.stdout.starts_with("error: spec.runtime.pod.containers[0].args[0]: "), "{checked}");
    assert!(checked.stdout.contains("<stdin>:29:") && checked.stdout.contains("1 error, 0 warnings"), "{checked}");
}

#[test]
fn folders_are_searched_other_kinds_passed_over_and_a_misspelt_kind_is_not() {
    let desk = Desk::new();
    for folder in ["apps/deep", "apps/.git"] {
        fs::create_dir_all(desk.0.path().join(folder)).unwrap();
    }
    symlink("..", desk.0.path().join("apps/deep/loop")).unwrap();
    desk.0.write("apps/deep/front.yml", COMPONENT);
    desk.0.write("apps/other.json", r#"{"apiVersion": "pulumi.com/v1", "kind": "Stack"}"#);
    desk.0.write("apps/values.yaml", "replicas: 2");
    desk.0.write("apps/notes.txt", "[");
    desk.0.write("apps/.git/broken.yaml", "[");
    let checked = desk.run(&["check", "apps", "template.yaml", "./template.yaml"], "").succeeded();
    assert!(
        checked.stdout.contains("Checked 2 objects and passed over 1 of other kinds: 0 errors, 1 warning."),
        "{checked}"
    );
    assert_eq!(desk.run(&["check", "apps/values.yaml"], "").code, Some(1));

    let misspelt = desk.run(&["check", "-"], COMPONENT.replace("Component", "Componet"));
    assert!(misspelt.code == Some(1) && misspelt.stdout.contains(r#"did you mean "Component"?"#), "{misspelt}");
}

#[test]
fn every_form_that_kubectl_reads_renders_the_same_children() {
    let desk = Desk::new();
    let plain = format!("{TEMPLATE}---\n{COMPONENT}");
    let expected = desk.run(&["render", "-"], &plain).succeeded().stdout;
    assert!(expected.contains("--workers=4") && expected.contains("grüezi"), "{expected}");

    let objects = desk.kubectl_reads(&plain);
    desk.0.write("front.yaml", COMPONENT);
    desk.0.write("kustomization.yaml", "resources: [front.yaml, template.yaml]");
    let kustomized = Output::of(desk.0.command(Tool::Kubectl.path()).arg("kustomize").arg(desk.0.path()), "");
    let marked = format!("\u{feff}{plain}");
    let anchored = plain.replace("    workers: 4", "    <<: [&few {workers: 4.0}, *few]");
    let forms: [(&str, Vec<u8>); 12] = [
        ("empty documents", format!("# top\n---\n---\n{TEMPLATE}...\n--- # next\n\n{COMPONENT}---\nnull\n").into()),
        ("anchors", anchored.into()),
        ("CRLF", plain.replace('\n', "\r\n").into()),
        ("a byte order mark", marked.clone().into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("a JSON stream", format!("{:#}\n{}", objects[0], objects[1]).into()),
        ("a List", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into()),
        ("a list in lower case", json!({"apiVersion": "v1", "kind": "list", "items": objects}).to_string().into()),
        ("JSON and then YAML", format!("{}\n---\n{COMPONENT}", objects[0]).into()),
        ("comments with no space", plain.replace("\"^x\"", "\"^x\"#note").replace("pw_}", "pw_}#note").into()),
        ("kustomize", kustomized.succeeded().stdout.into()),
    ];
    for (form, bytes) in forms {
        if form != "JSON and then YAML" || kubernetes_has(33, "that kubectl reads JSON and then YAML") {
            assert_eq!(desk.kubectl_reads(&bytes).len(), 2, "{form}");
        }
        let rendered = desk.run(&["render", "-"], &bytes).succeeded();
        assert_eq!((&rendered.stdout, &*rendered.stderr), (&expected, ""), "{form}");
    }
}

#[test]
fn unquoted_values_mean_what_they_do_to_kubectl() {
    let values = "[yes, No, on, y, n, yEs, 0755, 0o17, 0x1F, 0b11, -0b11, 1_000, 1e3, 1E+3, 2.0, 1.10, 089, .5, +1, -0, 1., 12:30, \
        2001-01-01, 2001-01-01T10:00:00Z, 1.2.3, 0x, 1e, =, !!str 1, !!float 1, !!binary aGk=, !mine 7, {on: 1, 010: 2}, \
        {p: 1, <<: {p: 2, q: 2}, q: 1}]";
    let template =
        TEMPLATE.replace("{type: integer, default: 2}", "{type: array}").replace("--workers={{ ", "x{{ toJson ");
    let text = format!("{template}---\n{}", COMPONENT.replace("workers: 4", &format!("workers: {values}")));
    let desk = Desk::new();
    let children = desk.kubectl_reads(desk.run(&["render", "-"], &text).succeeded().stdout);
    let ours = find(&children, "Deployment", "front")["spec"]["template"]["spec"]["containers"][0]["args"][0].as_str();
    let ours: Value = serde_json::from_str(&ours.unwrap()[1..]).unwrap();
    assert_eq!(ours, desk.kubectl_reads(&text)[1]["spec"]["variables"]["workers"]);
}

#[test]
fn rendered_text_reads_back_as_it_was_and_a_generated_key_is_a_placeholder() {
    let long = "word  ".repeat(40);
    let texts = [
        "yes",
        "y",
        "0755",
        "1_000",
        "0o7",
        "1e3",
        "12:30",
        "~",
        "",
        " a\n\n",
        "a\n---\nb",
        "a\r\nb\t",
        "\ta\nb",
        "\u{85}\u{2028}",
        "<<",
        &long,
    ];
    let desk = Desk::new();
    let mut component = desk.kubectl_reads(COMPONENT).remove(0);
    component["spec"]["config"] = texts.iter().enumerate().map(|(index, text)| (format!("x{index}"), *text)).collect();
    let rendered = desk.run(&["render", "template.yaml", "-"], component.to_string()).succeeded();

    let children = desk.kubectl_reads(&rendered.stdout);
    for (index, text) in texts.iter().enumerate() {
        assert_eq!(find(&children, "ConfigMap", "front-env")["data"][format!("X{index}")], *text);
    }
    assert_eq!(find(&children, "Secret", "front-admin")["stringData"], json!({"password": "pw_<made in the cluster>"}));
    assert_eq!(find(&children, "Service", "front")["metadata"]["namespace"], "shop");
}

#[test]
fn secret_config_is_printed_only_when_asked_for() {
    let desk = Desk::new();
    desk.0.write("template.yaml", TEMPLATE.replace("  config:\n", "  config:\n    secret: true\n"));
    for wrong in [
        "greting: 471147",
        "greeting: 471147",
        "greting: '471147'",
        "greeting: \"471147",
        "{xa: '471147', b: '471147'}",
        "xa: b\n  password: '471147'",
        "xa: b\nconfg: {password: '471147'}",
    ] {
        let component = COMPONENT.replace("greeting: grüezi", wrong);
        for command in
            [&["check", "template.yaml"][..], &["check", "-o=json", "template.yaml"], &["render", "template.yaml"]]
        {
            let refused = Output::of(desk.command(command).arg("-"), &component);
            assert!(refused.code == Some(1) && !refused.to_string().contains("471147"), "{refused}");
        }
    }
    let hidden = desk.run(&["render", "template.yaml", "-"], COMPONENT).succeeded().stdout;
    assert_eq!(
        find(&desk.kubectl_reads(&hidden), "Secret", "front-env")["stringData"]["GREETING"],
        "<secret; see --show-secrets>"
    );
    assert!(!hidden.contains("grüezi"), "{hidden}");
    assert!(
        desk.run(&["render", "--show-secrets", "template.yaml", "-"], COMPONENT).stdout.contains("GREETING: grüezi")
    );
}

#[test]
fn bad_input_is_named_with_its_cause() {
    let desk = Desk::new();
    fs::create_dir(desk.0.path().join("empty")).unwrap();
    fs::File::create(desk.0.path().join("huge.yaml")).unwrap().set_len((64 << 20) + 1).unwrap();
    desk.0.write("binary.yaml", b"\0\xff\x1b[2J");
    desk.0.write("deep.yaml", "[".repeat(100_000));
    desk.0.write("nothing.yaml", "# nothing\n");
    for (path, code, cause) in [
        ("absent.yaml", 2, "cannot read absent.yaml: No such file"),
        ("empty", 2, "empty holds no .yaml, .yml or .json file"),
        ("huge.yaml", 2, "huge.yaml is larger than the limit of 64 MiB"),
        ("nothing.yaml", 2, "the input holds no objects"),
        ("binary.yaml", 1, "is this a binary file"),
        ("deep.yaml", 1, "nested more than 100 deep"),
    ] {
        for command in ["check", "render"] {
            let refused = desk.run(&[command, path], "");
            let said = refused.to_string();
            assert!(refused.code == Some(code) && said.contains(cause) && !said.contains('\x1b'), "{refused}");
        }
    }
}

#[test]
fn check_and_render_never_contact_the_cluster() {
    let (desk, server) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    let kubeconfig = desk.0.write("kubeconfig", kubeconfig.to_string());
    for command in ["check", "render"] {
        Output::of(desk.command(&[command, "template.yaml", "-"]).env("KUBECONFIG", &kubeconfig), COMPONENT)
            .succeeded();
    }
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn colour_is_off_in_a_pipe_and_no_color_always_wins() {
    let desk = Desk::new();
    let coloured = |variables: &[&str]| {
        let mut command = desk.command(&["check", "-"]);
        Output::of(command.envs(variables.iter().map(|name| (name, "1"))), COMPONENT).stdout.contains("\x1b[")
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(coloured), [false, true, false]);
}

#[test]
fn it_works_as_a_kubectl_plugin_and_has_a_version_and_completions() {
    let desk = Desk::new();
    symlink(STACKGATE, desk.0.path().join("kubectl-stackgate")).unwrap();
    let plugin = |args: &[&str]| {
        let mut kubectl = desk.0.command(Tool::Kubectl.path());
        Output::of(kubectl.env("PATH", desk.0.path()).arg("stackgate").args(args), TEMPLATE).succeeded().stdout
    };
    assert!(plugin(&["check", "-"]).starts_with("Checked 1 object: 0 errors"));
    assert!(plugin(&["status", "--help"]).contains("Usage: kubectl stackgate status"));
    assert_eq!(plugin(&["--version"]), format!("stackgate {}\n", env!("CARGO_PKG_VERSION")));

    for shell in ["bash", "zsh", "fish"] {
        assert!(desk.run(&["completions", shell], "").succeeded().stdout.contains("show-secrets"), "{shell}");
    }
    let script = desk.run(&["completions", "bash"], "").stdout
        + "COMP_WORDS=(stackgate ren); COMP_CWORD=1\n_stackgate stackgate ren stackgate; echo $COMPREPLY";
    assert_eq!(Output::of(&mut desk.0.command("bash"), script).stdout, "render\n");
}

#[test]
fn a_bad_component_is_found_in_a_list_of_any_kind() {
    let desk = Desk::new();
    let bad = desk.kubectl_reads(COMPONENT.replace("workers", "wrokers"));
    for kind in ["List", "list", "LIST", "Components"] {
        let list = json!({"apiVersion": "v1", "kind": kind, "items": bad}).to_string();
        assert_eq!(desk.kubectl_reads(&list), bad);
        let checked = desk.run(&["check", "template.yaml", "-"], list);
        assert!(checked.code == Some(1) && checked.stdout.contains("spec.variables.wrokers: "), "{checked}");
    }
}

const LEDGER: &str = include_str!("../../examples/flux-monitors.yaml");

#[test]
fn render_prints_the_monitors_of_a_helm_release_beside_its_template() {
    let desk = Desk::new();
    let monitors = |input: &str| desk.kubectl_reads(desk.run(&["render", "-"], input).succeeded().stdout);
    let plain = monitors(LEDGER);
    assert_eq!(plain.len(), 3);
    assert_eq!(find(&plain, "WorkloadMonitor", "books")["spec"]["replicas"], 5);
    assert_eq!(find(&plain, "WorkloadMonitor", "books-invoices")["spec"]["replicas"], 4);

    let from_secret = LEDGER.replace("kind: ConfigMap", "kind: Secret").replace("\ndata:", "\nstringData:");
    assert_eq!(monitors(&from_secret), plain);
    assert_eq!(monitors(&LEDGER.replace("replicas: 5", "replicas: 5\n    tag: \"x\"#note")), plain);

    let abroad = monitors(&LEDGER.replace("interval: 10m", "targetNamespace: audit"));
    assert_eq!(find(&abroad, "WorkloadMonitor", "audit-books")["metadata"]["namespace"], "audit");
    let pinned = monitors(&LEDGER.replace("      sourceRef:", "      version: 1.2.3\n      sourceRef:"));
    assert_eq!(pinned[0]["spec"]["version"], "1.2.3");
}

#[test]
fn check_judges_the_monitors_of_a_helm_release_beside_its_template() {
    let desk = Desk::new();
    let checked = desk.run(&["check", "-"], LEDGER).succeeded();
    assert!(
        checked.stdout.starts_with("Checked 2 objects and passed over 2 of other kinds: 0 errors, 0 w"),
        "{checked}"
    );

    let release = LEDGER.rsplit("---\n").next().unwrap();
    let twin = release.replace("name: books\n", "name: twin\n").replace("interval: 10m", "releaseName: books");
    for (input, code, said) in [
        (LEDGER.replace("replicas: 4", "replicas: many"), 1, "error: spec.monitors[2].replicas: "),
        (format!("{LEDGER}---\n{twin}"), 1, "belongs to HelmRelease accounting/books"),
        (LEDGER.replace("name: books-values}", "name: absent}"), 0, "warning: spec.valuesFrom[0]: "),
        (LEDGER.replace("kind: ConfigMap", "kind: Secret"), 0, r#"Secret "books-values" cannot be read"#),
    ] {
        let checked = desk.run(&["check", "-"], &input);
        assert!(checked.code == Some(code) && checked.stdout.contains(said), "{checked}");
        assert!(checked.stdout.contains("in HelmRelease accounting/"), "{checked}");
        let rendered = desk.run(&["render", "-"], &input);
        assert_eq!((rendered.code, &*rendered.stdout), (Some(1), ""), "{rendered}");
    }
}
