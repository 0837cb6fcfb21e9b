//! The reasons that Stackgate gives in conditions and events. All are public contract.

use super::{Condition, Health, Phase};

macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident,)*) => {
        /// A condition may also carry a reason of Kubernetes' own, such as a stuck pod's `ImagePullBackOff`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason { $($(#[$doc])* $reason),* }

        impl Reason {
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$reason => stringify!($reason)),* }
            }
        }
    };
}

reasons! {
    Available,
    Disabled,
    ScaledToZero,
    Valid,
    Progressing,
    TemplateNotFound,
    WaitingForDependency,
    CertificateNotReady,
    ComponentsNotReady,
    /// Something else keeps changing what Stackgate writes.
    Contended,
    Debouncing,
    Skipped,
    Deleting,
    InUse,
    Invalid,
    Conflict,
    KeyLost,
    Pending,
    Operational,
    Unavailable,
    UpToDate,
    NoTargets,
    FluxUnavailable,
    SourceUnreadable,
    PatchFailed,
    UpgradeFailed,
    UpgradeIgnored,
    UpgradeRequested,
    MonitorConflict,
    MonitorNotWritten,
    TargetNamespaceUnconfirmed,
    KeyGenerated,
    DriftReverted,
    OwnerRemoved,
    Completed,
    Scheduled,
    NoNodes,
    JobFailed,
    RunningHook,
    HookFailed,
    ProgressDeadlineExceeded,
    StuckPodDeleted,
    ResourceNotReady,
    Adopted,
    RollingOut,
    RolloutPaused,
    RolloutHalted,
    RolledBack,
}

impl Reason {
    pub fn ready(self, message: impl Into<String>) -> Health {
        Health::ready(self.as_str(), message)
    }

    pub fn reconciling(self, message: impl Into<String>) -> Health {
        Health::reconciling(self.as_str(), message)
    }

    pub fn stalled(self, message: impl Into<String>) -> Health {
        Health::stalled(self.as_str(), message)
    }
}

impl Health {
    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    /// Whether it is worth an event, given the conditions that the object had before.
    pub fn is_news(&self, before: &[Condition]) -> bool {
        !self.is(Reason::Progressing) && Self::of(before).is_none_or(|before| before.reason != self.reason)
    }

    /// Whether its event is a warning. Waiting for something that is on its way is none.
    pub fn is_warning(&self) -> bool {
        let expected = [
            Reason::WaitingForDependency,
            Reason::ComponentsNotReady,
            Reason::Debouncing,
            Reason::Deleting,
            Reason::RunningHook,
            Reason::Skipped,
            Reason::RollingOut,
            Reason::RolloutPaused,
        ];
        match self.phase {
            Phase::Ready => false,
            Phase::Reconciling if self.is(Reason::ResourceNotReady) => false,
            Phase::Reconciling => !expected.into_iter().any(|reason| self.is(reason)),
            Phase::Stalled => true,
        }
    }
}
