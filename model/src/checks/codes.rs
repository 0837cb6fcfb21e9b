//! The table of all checks. A code is public, and never changes its meaning.

use crate::{Cause, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The object cannot work, whatever is applied later.
    Error,
    /// The API server is expected to refuse the object. If preflight runs, its verdict takes precedence.
    Predicted,
    /// The finding is very likely a mistake. It warns, and in a strict namespace it refuses.
    Slip,
    /// The finding may be intended, or be resolved by an object that is applied later. It only ever warns.
    Warning,
}

macro_rules! codes {
    ($($name:ident: $code:literal, $severity:ident, $summary:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code {
            $($name,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $code,)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$name => Severity::$severity,)*
                }
            }

            /// Returns the first sentence of the code's entry in the manual.
            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$name => $summary,)*
                }
            }
        }
    };
}

impl Code {
    /// The code of a problem. One that no check has found gets a general code, by its cause.
    pub fn of(problem: &Problem) -> &'static str {
        let general = match problem.cause {
            Cause::TemplateNotFound | Cause::StackNotFound | Cause::Waiting => Self::Waiting,
            cause if cause.refuses() => Self::Invalid,
            _ => Self::Notice,
        };
        problem.code.unwrap_or(general.as_str())
    }
}

codes! {
    // The API server's rules
    InvalidField: "invalid-field", Predicted, "A field of the pod breaks a rule of the API server.";
    RequestAboveLimit: "request-above-limit", Predicted,
        "A request is above its limit, or a GPU's request differs from its limit.";
    Preflight: "preflight", Error,
        "The API server or one of the cluster's policies refuses a child or the pod in a dry run.";
    PreflightWarning: "preflight-warning", Warning,
        "The API server or one of the cluster's policies warns of a child or the pod in a dry run.";

    // References
    SecretMissing: "secret-missing", Warning,
        "A Secret does not exist in the namespace, and nothing is about to make it.";
    ConfigMapMissing: "configmap-missing", Warning, "A ConfigMap does not exist in the namespace.";
    KeyMissing: "key-missing", Warning, "A ConfigMap or Secret lacks a key that the pod reads.";
    SecretLineBreak: "secret-line-break", Warning, "A Secret's value that becomes a variable ends in a line break.";
    ServiceAccountMissing: "service-account-missing", Warning, "The pod's ServiceAccount does not exist.";
    ClaimMissing: "claim-missing", Warning, "A claim that the pod mounts does not exist.";
    ClassMissing: "class-missing", Warning,
        "A PriorityClass, RuntimeClass, StorageClass or IngressClass does not exist.";
    NoDefaultClass: "no-default-class", Warning,
        "A claim or an Ingress names no class, and none of the cluster's is the default.";

    // Quota and nodes
    LimitRange: "limit-range", Predicted,
        "A container is outside a LimitRange's bounds, or requests more than its default limit.";
    QuotaNeedsResources: "quota-needs-resources", Predicted,
        "A quota counts CPU or memory that a container does not specify.";
    QuotaTooSmall: "quota-too-small", Predicted, "One pod needs more than the whole quota.";
    QuotaExceeded: "quota-exceeded", Slip, "The quota has no room for all the pods, or for all their claims.";
    QuotaSurge: "quota-surge", Warning, "The quota has no room for the extra pod that a rollout has to start.";
    NoNode: "no-node", Warning,
        "No node has the labels that the pod asks for, or each has a taint that it does not tolerate.";
    NodeTooSmall: "node-too-small", Warning, "No node is large enough for the pod's requests.";
    TooFewNodes: "too-few-nodes", Warning,
        "Anti-affinity or a host port leaves no node for some of the pods, or for a rollout's extra pod.";
    SelectorMismatch: "selector-mismatch", Slip, "A rule that should spread the pods does not select them.";

    // Commands
    CommandNotFound: "command-not-found", Error, "The first word of a command is a whole command line, or a flag.";
    ArgumentSplit: "argument-split", Slip, "Several arguments are written as one, or a flag has a typographic dash.";
    ShellSyntax: "shell-syntax", Slip,
        "A command or a value uses shell syntax, but no shell reads it.";
    ShellScript: "shell-script", Slip, "A shell does not get its script as the one item after -c.";
    NeverExits: "never-exits", Slip, "An init container, or a container of a Job, never ends.";
    ExitsAtOnce: "exits-at-once", Slip, "A container that has to keep running has a command that exits at once.";
    Schedule: "schedule", Slip, "A schedule names an hour but no minute, so it runs every minute of that hour.";

    // Variables and values
    PasswordMissing: "password-missing", Slip,
        "The official image of PostgreSQL, MySQL or MariaDB gets no password to set up its database with.";
    VariableOrder: "variable-order", Slip, "A variable refers to one that is defined after it.";
    VariableUndefined: "variable-undefined", Slip, "A reference names a variable that the container does not have.";
    VariableNotExpanded: "variable-not-expanded", Slip,
        "A reference to a variable is in a field where Kubernetes does not expand it.";
    SuspectValue: "suspect-value", Slip,
        "A value is a placeholder, a broken URL or port, or has stray quotes or white space.";
    TemplateInValue: "template-in-value", Slip, "A Component's value holds a template, which is used as it is written.";
    ConfigOverridden: "config-overridden", Slip,
        "The Template's own env sets the variable that a Component's config key is for.";
    VariableRenamed: "variable-renamed", Warning, "A Component sets a variable by a former name.";
    VariableDeprecated: "variable-deprecated", Warning, "A Component sets a variable that its Template has deprecated.";

    // Ports and probes
    PortName: "port-name", Error, "A probe or the Service names a port that the container does not have.";
    ProbePort: "probe-port", Slip,
        "A probe goes to the Service's port, or to another that the container is unlikely to listen on.";
    ProbeRequest: "probe-request", Slip,
        "An HTTP probe has the wrong host, path or scheme, or asks a server that speaks no HTTP.";
    TargetPort: "target-port", Slip,
        "The Service goes to another port than the container declares or is told to listen on.";
    PortProtocol: "port-protocol", Slip, "The Service or a probe uses another protocol than the port is declared with.";
    PortClash: "port-clash", Slip, "Two containers of the pod declare the same port.";
    ListenAddress: "listen-address", Slip, "The container behind a Service listens only on localhost.";
    Timing: "timing", Slip,
        "A probe's time is in milliseconds or outlasts the rollout, or a preStop sleep outlasts the grace period.";

    // Resources
    MemoryLimit: "memory-limit", Error, "A memory limit is too low for any container to start.";
    Unit: "unit", Slip, "An amount lacks its unit, or has the wrong one.";
    HeapAboveLimit: "heap-above-limit", Slip,
        "A program, or a volume in memory, is told to use all of the memory that it may have, or more.";

    // Volumes and storage
    SubPath: "sub-path", Slip, "A subPath is none of the volume's files.";
    MountPath: "mount-path", Slip,
        "A mount makes a folder where a file was meant, hides a system folder, or is otherwise misplaced.";
    NotExecutable: "not-executable", Error, "A mounted script is run by its name, and lacks the execute bit.";
    FileMode: "file-mode", Slip,
        "A file mode is decimal where octal was meant, or keeps the container's user from reading.";
    VolumeUnused: "volume-unused", Slip, "No container mounts a volume with a ConfigMap or Secret.";
    ClaimShared: "claim-shared", Slip, "Several pods mount a claim that is for one node or one pod.";
    AccessMode: "access-mode", Slip, "A volume asks for ReadWriteMany from a well-known driver that lacks it.";
    VolumeOwner: "volume-owner", Slip, "A user other than root gets a new disk, and the pod has no fsGroup.";

    // Images and versions
    ImageInvalid: "image-invalid", Error, "The fixed text of a Template's image makes it invalid for every Component.";
    ImageName: "image-name", Slip, "An image's registry or tag looks like a misspelling of a well-known one.";
    PullSecret: "pull-secret", Slip, "A pull Secret has the wrong type, or no credentials for the image's registry.";
    VersionDowngrade: "version-downgrade", Slip, "A Component with retained data goes to a lower version.";
    VersionMajor: "version-major", Warning, "A Component with retained data goes to another major version.";
    VersionUnused: "version-unused", Warning,
        "A VersionSet's entry looks like the misspelt name of a Template or Component.";

    // Security
    RunAsRoot: "run-as-root", Error, "A container has runAsUser 0 under runAsNonRoot.";
    RootImage: "root-image", Slip,
        "A well-known image runs as root, but its container sets runAsNonRoot and no runAsUser.";
    Sysctl: "sysctl", Warning, "The pod sets a sysctl that a kubelet refuses by default.";
    Capability: "capability", Slip, "A capability is misspelt, or has the prefix CAP_.";
    ReadOnlyRoot: "read-only-root", Slip, "The official nginx image has a read-only root, and nowhere to write.";
    TokenMissing: "token-missing", Slip, "kubectl runs in a pod that has no ServiceAccount token.";

    // Replicas
    BudgetBlocksDrain: "budget-blocks-drain", Slip, "The disruption budget lets no pod be evicted.";
    ReplicasAutoscaled: "replicas-autoscaled", Slip,
        "A Component sets replicas, and an autoscaler scales its workload.";
    AutoscalerNeedsRequests: "autoscaler-needs-requests", Slip,
        "An autoscaler targets the utilization of a resource that a container does not request.";

    // Ingress
    HostTaken: "host-taken", Slip, "Another Ingress of the same class serves this host and path.";
    IngressPath: "ingress-path", Slip,
        "The path is a pattern or does not fit the rewrite rule, or the port is not for HTTP.";
    IssuerMissing: "issuer-missing", Warning, "The cert-manager issuer does not exist.";
    IssuerUnfit: "issuer-unfit", Slip, "The issuer is of the other kind, or cannot issue for this host.";
    TlsSecret: "tls-secret", Slip,
        "The TLS Secret lacks a certificate or key, or its certificate has expired or is for another host.";

    // Addresses
    ServiceMissing: "service-missing", Warning, "A cluster DNS name is that of no Service.";
    ServicePort: "service-port", Warning, "An address has a port that its Service lacks.";
    Localhost: "localhost", Slip, "A pod with one container looks for its database or broker on localhost.";
    HostNetworkDns: "host-network-dns", Slip,
        "A pod on the host's network uses a Service's name without the cluster's DNS.";

    // Others
    AllowUnknown: "allow-unknown", Warning, "A code in stackgate.dev/allow looks like a misspelling of a real one.";
    Input: "input", Error, "A file cannot be read as Kubernetes objects, or kubectl would lose something of it.";
    Invalid: "invalid", Error, "An object breaks one of Stackgate's own rules.";
    Waiting: "waiting", Warning, "An object needs a Template, Stack, VersionSet or Component that is not there yet.";
    Notice: "notice", Warning, "An edit is allowed, but may do what its author does not mean.";
}
