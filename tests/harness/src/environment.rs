//! A control plane with Stackgate on it.

use std::{
    ops::Deref,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use crate::{cluster::Cluster, control_plane::ControlPlane, proxy::Proxy, slots::Slot, stackgate::Stackgate};

const DEFAULT_NAMESPACE: &str = "stackgate-system";

/// Derefs to its [`ControlPlane`], and so to a [`Cluster`](crate::Cluster). All of it ends when this is dropped.
pub struct Environment {
    pub stackgate: Stackgate,
    proxy: Option<Proxy>,
    plane: ControlPlane,
}

impl Environment {
    /// The proxy between Stackgate and the API server.
    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("there is a proxy only after `Setup::with_proxy`")
    }
}

impl Deref for Environment {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// How to start an [`Environment`].
#[derive(Clone, Debug)]
#[must_use]
#[expect(clippy::struct_excessive_bools, reason = "they are independent options")]
pub struct Setup {
    pub(crate) binary: PathBuf,
    pub(crate) namespace: String,
    pub(crate) manifests_flags: Vec<String>,
    pub(crate) serve_flags: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) balancer: bool,
    pub(crate) installer: Option<fn(&Cluster)>,
    proxy: bool,
    crds: Vec<String>,
    controllers: bool,
    audit: bool,
}

impl Setup {
    /// Takes the path of the built `stackgate`.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            namespace: DEFAULT_NAMESPACE.to_owned(),
            manifests_flags: Vec::new(),
            serve_flags: Vec::new(),
            env: Vec::new(),
            balancer: false,
            installer: None,
            proxy: false,
            crds: Vec::new(),
            controllers: true,
            audit: true,
        }
    }

    /// A further argument for `stackgate serve`, such as `--preflight=false`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.serve_flags.push(flag.into());
        self
    }

    /// A further argument for `stackgate manifests`.
    pub fn manifests_flag(mut self, flag: impl Into<String>) -> Self {
        self.manifests_flags.push(flag.into());
        self
    }

    /// An environment variable for `stackgate serve`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Stackgate's own namespace.
    pub fn namespace(mut self, name: &str) -> Self {
        name.clone_into(&mut self.namespace);
        self
    }

    /// Installs a CRD as [`Cluster::install_crd`](crate::Cluster::install_crd) does, but before Stackgate and the
    /// garbage collector start.
    pub fn crd(mut self, name: &str) -> Self {
        self.crds.push(name.to_owned());
        self
    }

    /// Puts a [`Proxy`] between Stackgate and the API server.
    pub fn with_proxy(mut self) -> Self {
        self.proxy = true;
        self
    }

    /// Has the API server call whichever replica is ready, as it would through a Service.
    pub fn with_balancer(mut self) -> Self {
        self.balancer = true;
        self
    }

    /// Has `install` apply manifests or a chart that are made for running in the cluster. The API server then calls
    /// the replicas through their Service, and each starts with the arguments that the Deployment has at that time.
    pub fn installed_by(mut self, install: fn(&Cluster)) -> Self {
        self.installer = Some(install);
        self.with_balancer()
    }

    /// See [`ControlPlane::without_controllers`].
    pub fn without_controllers(mut self) -> Self {
        self.controllers = false;
        self
    }

    /// For measurements, which the audit log would skew.
    pub fn without_audit(mut self) -> Self {
        self.audit = false;
        self
    }

    /// Starts a control plane and Stackgate, and waits until they work together.
    pub fn start(self) -> Environment {
        let environment = self.install();
        environment.stackgate.start();
        environment
    }

    /// Starts a control plane and installs Stackgate's manifests, but leaves starting Stackgate to the caller.
    pub fn install(self) -> Environment {
        self.launch(Some(Slot::take()))
    }

    fn launch(&self, slot: Option<Arc<Slot>>) -> Environment {
        let plane = ControlPlane::launch(slot, self.audit, self.installer.is_some());
        for crd in &self.crds {
            plane.install_crd(crd);
        }
        let proxy = self.proxy.then(|| Proxy::start(&plane));
        let stackgate = Stackgate::install(&plane, proxy.as_ref(), self);
        // Last, since the garbage collector looks for new kinds only every 30 s.
        if self.controllers {
            plane.start_controllers();
        }
        Environment { stackgate, proxy, plane }
    }

    /// Nothing for the default, so that tests exercise it.
    pub(crate) fn namespace_flag(&self) -> Option<String> {
        (self.namespace != DEFAULT_NAMESPACE).then(|| format!("--namespace={}", self.namespace))
    }
}

/// An [`Environment`] for a `static`, started by the first test that asks for it.
pub struct Shared {
    setup: fn() -> Setup,
    started: OnceLock<Result<Environment, String>>,
}

impl Shared {
    pub const fn new(setup: fn() -> Setup) -> Self {
        Self { setup, started: OnceLock::new() }
    }

    pub fn get(&self) -> &Environment {
        let start = || {
            // It takes no slot, as it would never give it back.
            let environment = (self.setup)().launch(None);
            environment.stackgate.start();
            environment
        };
        // A failure is kept, so that the other tests fail at once and say why.
        let started = self.started.get_or_init(|| {
            panic::catch_unwind(AssertUnwindSafe(start))
                .map_err(|cause| cause.downcast_ref::<String>().cloned().unwrap_or_default())
        });
        let environment = started.as_ref().unwrap_or_else(|cause| panic!("the shared cluster did not start: {cause}"));
        environment.stackgate.show_log_on_failure();
        environment.stackgate.process().assert_running();
        environment
    }
}
