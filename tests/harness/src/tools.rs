//! Kubernetes, etcd and helm, at pinned versions.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

static KUBERNETES: LazyLock<String> =
    LazyLock::new(|| env::var("STACKGATE_TEST_KUBERNETES").unwrap_or_else(|_| "1.34.3".to_owned()));

/// Returns true if the tests run on Kubernetes 1.`minor` or later. Otherwise it prints that `what` is not tested.
pub fn kubernetes_has(minor: u32, what: &str) -> bool {
    let present: u32 =
        KUBERNETES.split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a version like 1.34.3");
    if present < minor {
        writeln!(io::stderr(), "not tested on Kubernetes {}: {what}", *KUBERNETES).expect("write to stderr");
    }
    present >= minor
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Etcd,
    Helm,
    Kubectl,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    KubeProxy,
    Kubelet,
}

/// Where tools are looked for and kept.
#[derive(Clone, Debug)]
pub struct Tools {
    pub cache: PathBuf,
    /// A `PATH` to search for the tools themselves, and for micromamba and conda.
    pub search_path: OsString,
    /// Stands in for `https:/` in the addresses of official releases.
    pub mirror: Option<String>,
}

/// An official release, as addresses without their scheme.
struct Release {
    file: String,
    checksums: String,
    /// The program's path, if the file is an archive.
    member: Option<String>,
}

impl Tool {
    pub const ALL: [Self; 8] = [
        Self::Etcd,
        Self::Helm,
        Self::Kubectl,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::KubeProxy,
        Self::Kubelet,
    ];

    /// The program, fetched first if need be. Starts nothing.
    pub fn path(self) -> PathBuf {
        static FOUND: LazyLock<Mutex<HashMap<Tool, Result<PathBuf, String>>>> = LazyLock::new(Mutex::default);
        let fetch = || Tools::from_env().and_then(|tools| tools.fetch(self)).map_err(|error| format!("{error:#}"));
        let found = FOUND.lock().entry(self).or_insert_with(fetch).clone();
        found.unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Helm => "helm",
            Self::Kubectl => "kubectl",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::KubeProxy => "kube-proxy",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Etcd => "3.4.16",
            Self::Helm => "4.2.0",
            _ => &KUBERNETES,
        }
    }

    fn conda_package(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Helm => "kubernetes-helm",
            Self::Kubectl => "kubernetes-client",
            Self::KubeApiserver | Self::KubeControllerManager | Self::KubeScheduler => "kubernetes-server",
            Self::KubeProxy | Self::Kubelet => "kubernetes-node",
        }
    }

    fn release(self) -> Result<Release> {
        let arch = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("only Linux on x86_64 and aarch64 is supported, not {os} on {arch}"),
        };
        let version = self.version();
        Ok(match self {
            Self::Etcd => {
                let folder = format!("github.com/etcd-io/etcd/releases/download/v{version}");
                let stem = format!("etcd-v{version}-linux-{arch}");
                Release {
                    file: format!("{folder}/{stem}.tar.gz"),
                    checksums: format!("{folder}/SHA256SUMS"),
                    member: Some(format!("{stem}/etcd")),
                }
            }
            Self::Helm => {
                let file = format!("get.helm.sh/helm-v{version}-linux-{arch}.tar.gz");
                Release { checksums: format!("{file}.sha256sum"), file, member: Some(format!("linux-{arch}/helm")) }
            }
            _ => {
                let file = format!("dl.k8s.io/release/v{version}/bin/linux/{arch}/{}", self.name());
                Release { checksums: format!("{file}.sha256"), file, member: None }
            }
        })
    }

    /// Passes the pinned version and its later patch releases.
    fn check_version(self, program: &Path) -> Result<()> {
        let args: &[&str] = match self {
            Self::Helm => &["version", "--short"],
            Self::Kubectl => &["version", "--client"],
            _ => &["--version"],
        };
        let printed = run(self.prepare(&mut Command::new(program)).args(args).env("KUBECONFIG", "/dev/null"))?;
        let fits = parse_version(&printed)
            .zip(parse_version(self.version()))
            .is_some_and(|(found, pinned)| found[..2] == pinned[..2] && found >= pinned);
        ensure!(fits, "it says {:?}, which is not version {}", printed.trim(), self.version());
        Ok(())
    }

    /// Sets what the tool needs in order to run at all.
    pub(crate) fn prepare(self, command: &mut Command) -> &mut Command {
        if self == Self::Etcd && env::consts::ARCH == "aarch64" {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        command
    }
}

impl Tools {
    /// The user's cache folder and `PATH`, and `STACKGATE_TEST_MIRROR`.
    pub fn from_env() -> Result<Self> {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
        Ok(Self {
            cache: cache.join("stackgate/tools"),
            search_path: env::var_os("PATH").unwrap_or_default(),
            mirror: env::var("STACKGATE_TEST_MIRROR").ok(),
        })
    }

    /// Finds a tool in the cache or on the search path, else fetches it from conda-forge or its official release.
    pub fn fetch(&self, tool: Tool) -> Result<PathBuf> {
        let (name, version) = (tool.name(), tool.version());
        let folder = self.cache.join(format!("{name}-{version}"));
        let cached = folder.join(name);
        if cached.is_file() {
            return Ok(cached);
        }
        if let Some(found) = self.search(name).find(|program| tool.check_version(program).is_ok()) {
            return Ok(found);
        }

        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::create(self.cache.join("lock")).context("cannot write to the tool cache")?;
        lock.lock().context("cannot lock the tool cache")?;
        if cached.is_file() {
            return Ok(cached);
        }

        eprintln!("fetching {name} {version} into {}", self.cache.display());
        let staging = self.cache.join("staging");
        let installers = self.search("micromamba").take(1).chain(self.search("conda").take(1));
        let mut failures = Vec::new();
        for installer in installers.map(Some).chain([None]) {
            // An interrupted run may have left one.
            let _ = fs::remove_dir_all(&staging);
            let program = match &installer {
                Some(installer) => from_conda_forge(installer, tool, &staging).context("from conda-forge"),
                None => self.download(tool, &staging).context("from its official release"),
            };
            // The rename is what makes it appear, so nobody ever sees half a program.
            let result = program.and_then(|program| {
                tool.check_version(&program)?;
                Ok(fs::rename(program, &cached)?)
            });
            let _ = fs::remove_dir_all(&staging);
            match result {
                Ok(()) => return Ok(cached),
                Err(error) => failures.push(format!("- {error:#}")),
            }
        }
        bail!("cannot get {name} {version}; put it on PATH, or mend one of these:\n{}", failures.join("\n"))
    }

    fn search(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        env::split_paths(&self.search_path).map(move |folder| folder.join(name)).filter(|path| path.is_file())
    }

    fn download(&self, tool: Tool, staging: &Path) -> Result<PathBuf> {
        let release = tool.release()?;
        let curl = |address: &str| {
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "2", "--connect-timeout", "30"]);
            curl.arg(format!("{}/{address}", self.mirror.as_deref().unwrap_or("https:/")));
            curl
        };
        fs::create_dir_all(staging)?;
        let file_name = release.file.rsplit('/').next().unwrap_or_default();
        let file = staging.join(file_name);

        let checksums = run(&mut curl(&release.checksums))?;
        let expected = published_checksum(&checksums, file_name)
            .with_context(|| format!("{} has no checksum for {file_name}", release.checksums))?;
        run(curl(&release.file).arg("--output").arg(&file))?;
        let mut hasher = Sha256::new();
        io::copy(&mut File::open(&file)?, &mut hasher)?;
        let actual = hex::encode(hasher.finalize());
        ensure!(actual == expected, "{file_name} has the checksum {actual}, but {expected} was published");

        let program = match &release.member {
            Some(member) => {
                run(Command::new("tar")
                    .arg("-xzf")
                    .arg(&file)
                    .arg("--no-same-owner")
                    .arg("-C")
                    .arg(staging)
                    .arg(member))?;
                staging.join(member)
            }
            None => file,
        };
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
        Ok(program)
    }
}

/// These are Go programs that need nothing else from their environment, so the program alone is kept.
fn from_conda_forge(installer: &Path, tool: Tool, staging: &Path) -> Result<PathBuf> {
    run(Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(staging)
        .arg(format!("{}=={}", tool.conda_package(), tool.version())))?;
    Ok(staging.join("bin").join(tool.name()))
}

/// Reads a lone checksum, or a list in the format of `sha256sum`.
fn published_checksum<'a>(checksums: &'a str, file_name: &str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file_name).then_some(checksum)
    })
}

fn parse_version(text: &str) -> Option<[u32; 3]> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .find_map(|word| word.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok())
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
