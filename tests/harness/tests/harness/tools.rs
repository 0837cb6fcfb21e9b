//! Getting tools, with a file server on loopback in place of the projects' own.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use stackgate_harness::{Output, Sandbox, Tool, Tools};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

struct Fixture {
    tools: Tools,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
    sandbox: Sandbox,
}

impl Fixture {
    fn new() -> Self {
        let (sandbox, listener) = (Sandbox::create(), TcpListener::bind("127.0.0.1:0").unwrap());
        let tools = Tools {
            cache: sandbox.path().join("cache"),
            search_path: sandbox.path().join("bin").into(),
            mirror: Some(format!("http://{}", listener.local_addr().unwrap())),
        };
        let fixture = Self { tools, files: Arc::default(), requests: Arc::default(), sandbox };
        let (files, requests) = (fixture.files.clone(), fixture.requests.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                requests.lock().push(path.to_owned());
                let (code, body) = files.lock().get(path).map_or((404, Vec::new()), |body| (200, body.clone()));
                write!(stream, "HTTP/1.0 {code} -\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        fixture
    }

    fn publish(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.files.lock().insert(path.to_owned(), content.into());
    }

    /// Publishes kubectl with its checksum, and returns its address.
    fn publish_kubectl(&self, version: &str) -> String {
        let path = format!("/dl.k8s.io/release/v{}/bin/linux/{ARCH}/kubectl", pinned());
        let program = printing(&format!("Client Version: v{version}"));
        self.publish(&format!("{path}.sha256"), checksum(&program));
        self.publish(&path, program);
        path
    }

    /// Writes a program from another process: a file that this one has open while a test forks cannot be run.
    fn program(&self, path: &str, script: &str) -> PathBuf {
        let path = self.sandbox.path().join(path);
        let write = r#"mkdir -p "${0%/*}" && cat >"$0" && chmod +x "$0""#;
        Output::of(Command::new("sh").args(["-c", write]).arg(&path), script).succeeded();
        path
    }

    fn archive(&self, member: &str, script: &str) -> Vec<u8> {
        self.program(member, script);
        Command::new("tar").current_dir(self.sandbox.path()).args(["-cz", member]).output().unwrap().stdout
    }

    fn failure(&self, tool: Tool) -> String {
        format!("{:#}", self.tools.fetch(tool).unwrap_err())
    }
}

fn printing(text: &str) -> String {
    format!("#!/bin/sh\necho '{text}'\n")
}

fn checksum(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

fn printed_by(program: &Path) -> String {
    Output::of(&mut Command::new(program), "").succeeded().stdout
}

fn pinned() -> &'static str {
    Tool::Kubectl.version()
}

#[test]
fn a_tool_on_the_path_is_used_only_if_its_version_fits() {
    let (minor, _) = pinned().rsplit_once('.').unwrap();
    let [later_patch, first_patch] = [99, 0].map(|patch| format!("{minor}.{patch}"));
    let is_first = pinned() == first_patch;
    for (version, fits) in
        [(pinned(), true), (&later_patch, true), (&first_patch, is_first), ("1.99.0", false), ("x", false)]
    {
        let fixture = Fixture::new();
        fixture.publish_kubectl(pinned());
        let on_path = fixture.program("bin/kubectl", &printing(&format!("Client Version: v{version}")));
        assert_eq!(fixture.tools.fetch(Tool::Kubectl).unwrap() == on_path, fits, "{version}");
    }
}

#[test]
fn conda_forge_is_asked_for_the_pinned_version_before_anything_is_downloaded() {
    let installer = r#"#!/bin/sh
        while [ "$1" != --prefix ]; do shift; done
        mkdir -p "$2/bin" && printf '#!/bin/sh\necho %s\n' "$3" >"$2/bin/helm" && chmod +x "$2/bin/helm""#;
    for name in ["micromamba", "conda"] {
        let fixture = Fixture::new();
        fixture.program(&format!("bin/{name}"), installer);
        assert_eq!(printed_by(&fixture.tools.fetch(Tool::Helm).unwrap()), "kubernetes-helm==4.2.0\n");
        assert_eq!(*fixture.requests.lock(), [""; 0]);
    }
}

#[test]
fn concurrent_runs_download_a_release_once() {
    let fixture = Fixture::new();
    let path = fixture.publish_kubectl(pinned());
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    printed_by(&fixture.tools.fetch(Tool::Kubectl).unwrap()),
                    format!("Client Version: v{}\n", pinned())
                );
            });
        }
    });
    assert_eq!(*fixture.requests.lock(), [format!("{path}.sha256"), path]);
}

#[test]
fn etcd_and_helm_come_out_of_their_archives() {
    let fixture = Fixture::new();
    let (folder, etcd) = ("/github.com/etcd-io/etcd/releases/download/v3.4.16", format!("etcd-v3.4.16-linux-{ARCH}"));
    let archive = fixture.archive(&format!("{etcd}/etcd"), &printing("etcd Version: 3.4.16"));
    let checksums =
        format!("{}  etcd-v3.4.16-darwin-amd64.zip\n{}  {etcd}.tar.gz\n", checksum("other"), checksum(&archive));
    fixture.publish(&format!("{folder}/SHA256SUMS"), checksums);
    fixture.publish(&format!("{folder}/{etcd}.tar.gz"), archive);
    assert_eq!(printed_by(&fixture.tools.fetch(Tool::Etcd).unwrap()), "etcd Version: 3.4.16\n");

    let helm = format!("helm-v4.2.0-linux-{ARCH}.tar.gz");
    let archive = fixture.archive(&format!("linux-{ARCH}/helm"), &printing("v4.2.0+g3e5ed4b"));
    fixture.publish(&format!("/get.helm.sh/{helm}.sha256sum"), format!("{}  {helm}\n", checksum(&archive)));
    fixture.publish(&format!("/get.helm.sh/{helm}"), archive);
    assert_eq!(printed_by(&fixture.tools.fetch(Tool::Helm).unwrap()), "v4.2.0+g3e5ed4b\n");
}

#[test]
fn a_download_with_a_bad_checksum_is_neither_run_nor_kept() {
    let fixture = Fixture::new();
    let (path, trace) = (fixture.publish_kubectl(pinned()), fixture.sandbox.path().join("was-run"));
    fixture.publish(&path, format!("#!/bin/sh\ntouch '{}'; echo v{}\n", trace.display(), pinned()));
    let failure = fixture.failure(Tool::Kubectl);
    assert!(failure.contains("kubectl has the checksum") && failure.contains("was published"), "{failure}");
    assert!(!trace.exists());

    fixture.publish_kubectl(pinned());
    assert_eq!(printed_by(&fixture.tools.fetch(Tool::Kubectl).unwrap()), format!("Client Version: v{}\n", pinned()));
}

#[test]
fn a_failure_says_what_went_wrong_with_each_source() {
    let fixture = Fixture::new();
    fixture.program("bin/micromamba", "#!/bin/sh\necho nothing provides it >&2; exit 1\n");
    let failure = fixture.failure(Tool::Kubelet);
    let advice = format!("cannot get kubelet {}; put it on PATH", pinned());
    for part in [&advice, "from conda-forge", "nothing provides it", "404"] {
        assert!(failure.contains(part), "{failure}");
    }
}
