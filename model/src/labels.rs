//! The labels, annotations and finalizers that Stackgate reads and writes. All are public contract.

/// On every child and pod: the Component that it belongs to. The only selector label.
pub const COMPONENT: &str = "stackgate.dev/component";
/// With the value [`STACKGATE`], on everything that Stackgate makes.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The value of [`MANAGED_BY`], and the name of our field manager.
pub const STACKGATE: &str = "stackgate";
/// The field manager that changes a workload's replicas.
pub(crate) const SCALER: &str = "stackgate-scale";
/// Selects the objects that Stackgate made.
pub const OURS: &str = "app.kubernetes.io/managed-by=stackgate";
pub const TEMPLATE: &str = "stackgate.dev/template";
pub const CATEGORY: &str = "stackgate.dev/category";
pub const ROLE: &str = "stackgate.dev/role";
/// A label on a Component and its Stack, and the annotation by which a Stack owns a namespace.
pub const STACK: &str = "stackgate.dev/stack";
/// On what a Component keeps outside its namespace, and on a HelmRelease's monitors: the owner's namespace.
pub const NAMESPACE: &str = "stackgate.dev/namespace";
/// On a monitor that was rendered for a HelmRelease: its name. The label may be shortened, and the annotation is not.
pub const RELEASE: &str = "stackgate.dev/release";

pub const CONFIG_HASH: &str = "stackgate.dev/config-hash";
/// On pods: `config.file` where the Template sets it, so that they roll when the file is renamed.
pub const CONFIG_FILE: &str = "stackgate.dev/config-file";
pub const MONITORS: &str = "stackgate.dev/monitors";
/// With the value `warn`, admission only warns of unmatched inputs and of the Components that an edit would break.
pub const ADMISSION: &str = "stackgate.dev/admission";
/// With the value `true`, the controller leaves a Component, or all of a Stack, as it is.
pub const SKIP: &str = "stackgate.dev/skip";
/// On a child: which fields were last applied, and for which Component.
pub const APPLIED: &str = "stackgate.dev/applied";
/// On a child: the name that it was applied under, which tells it from a copy.
pub(crate) const APPLIED_NAME: &str = "stackgate.dev/applied-name";
/// On a child: a short hash of the path of each field that was last applied.
pub(crate) const APPLIED_FIELDS: &str = "stackgate.dev/applied-fields";
/// On a child: the Template, keys and immutable values that its data was made with.
pub const RECORD: &str = "stackgate.dev/record";
/// On a claim: the size that its Component asks for.
pub const SIZE: &str = "stackgate.dev/size";
/// On pods: changes when a ConfigMap or Secret that they refer to does.
pub const RELOAD_HASH: &str = "stackgate.dev/reload-hash";
/// On a Deployment: the digest of each ConfigMap and Secret that its pods were started with.
pub const RELOAD_SOURCES: &str = "stackgate.dev/reload-sources";
/// On a workload of a disabled Stack: the replicas to restore when the Stack is enabled again.
pub const RESUME_REPLICAS: &str = "stackgate.dev/resume-replicas";
/// In the node selector of a disabled Stack's DaemonSet. No node has it.
pub(crate) const DISABLED: &str = "stackgate.dev/disabled";
/// On a hook's pods: the hook's name, and its Component.
pub const HOOK: &str = "stackgate.dev/hook";
pub const HOOK_OF: &str = "stackgate.dev/hook-of";
/// On a Component: a new value runs its Job, CronJob or hooks now. On a Job: the value that it was started with.
pub const RERUN: &str = "stackgate.dev/rerun";
/// On a Component: how its Jobs and hooks have last ended.
pub const RUNS: &str = "stackgate.dev/runs";
/// On a Job: a hash of its pod and config. It runs again only if that differs from its last success.
pub(crate) const RUN: &str = "stackgate.dev/run";
/// On a Job: a hash of [`RUN`] and of the Job's settings. A failed Job is tried again if this changes.
pub(crate) const ATTEMPT: &str = "stackgate.dev/attempt";
/// On the object of a resource: its entry in the Template's `resources`.
pub const RESOURCE: &str = "stackgate.dev/resource";
/// On the object of a resource: a hash of all that was last applied.
pub(crate) const CONTENT: &str = "stackgate.dev/content";
/// On a Component: the objects that its resources have made.
pub const INVENTORY: &str = "stackgate.dev/inventory";
/// On a Component: the uids of the objects that it may adopt, and a signature.
pub const ADOPTABLE: &str = "stackgate.dev/adoptable";
/// On an adopted child: what it keeps from before, such as its selector.
pub(crate) const ADOPTED: &str = "stackgate.dev/adopted";
/// With the value `true`, on a ClusterRole whose rules Stackgate is to have.
pub const AGGREGATE: &str = "stackgate.dev/aggregate-to-controller";
/// On a Template or VersionSet: with the value [`PAUSED`], no Component moves to another revision.
pub const ROLLOUT: &str = "stackgate.dev/rollout";
pub const PAUSED: &str = "paused";
/// On a Template or VersionSet: a new value approves the wave that waits, or tries a halted rollout again.
pub const RESUME: &str = "stackgate.dev/resume";
/// On a Template or VersionSet: its newest revision, and how far the rollout of that has got.
pub(crate) const ROLLOUT_STATE: &str = "stackgate.dev/rollout-state";
/// On a Component: its turn in the last staged rollout of its Template, and of its VersionSet.
pub const TEMPLATE_ROLLOUT: &str = "stackgate.dev/template-rollout";
pub const VERSION_SET_ROLLOUT: &str = "stackgate.dev/version-set-rollout";
/// On a `VersionSetRevision`: the name of its VersionSet.
pub(crate) const VERSION_SET: &str = "stackgate.dev/version-set";
/// Copied from a Template or VersionSet to its revision, as Kubernetes does for a Deployment.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// On an owned namespace: the keys of the labels that its Stack put there.
pub const NAMESPACE_LABELS: &str = "stackgate.dev/namespace-labels";

/// On a HelmRelease, followed by a ConfigDigest's name: the digest that the release was last given.
pub const DIGEST: &str = "digest.stackgate.dev/";
/// On a HelmRelease, followed by a ConfigDigest's name: the upgrade that was last requested.
pub const FORCED: &str = "forced.stackgate.dev/";
/// Flux upgrades a release when this and [`FORCE_AT`] get the same new value.
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
pub const FORCE_AT: &str = "reconcile.fluxcd.io/forceAt";

/// Holds a Component until its pods are gone.
pub const COMPONENT_FINALIZER: &str = "stackgate.dev/cleanup";
/// Holds a Job until its result is recorded on its Component.
pub(crate) const RUN_FINALIZER: &str = "stackgate.dev/result";
/// Holds a Template until its last Component is gone.
pub const TEMPLATE_FINALIZER: &str = "stackgate.dev/in-use";
/// Holds a Stack until it is torn down.
pub const STACK_FINALIZER: &str = "stackgate.dev/teardown";

/// Whether a label or annotation is Stackgate's to set.
pub fn reserved(key: &str) -> bool {
    key.starts_with("stackgate.dev/") || key == MANAGED_BY
}
