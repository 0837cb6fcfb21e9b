//! What a HelmRelease's `status.history` says about the upgrade that was requested.

use super::state::Request;
use crate::observed::{HelmRelease, ReleaseSnapshot};

/// A release's history, as it relates to one upgrade request.
pub(super) struct History<'a> {
    release: &'a HelmRelease,
    /// Only revisions with a higher number came after the request.
    since: i64,
    /// Whether the ConfigDigest's status already counts the release as up to date.
    reported: bool,
}

impl<'a> History<'a> {
    pub fn after(request: &Request, release: &'a HelmRelease, reported: bool) -> Self {
        // Helm numbers revisions from 1 again after an uninstall.
        let reused_number = release.status.history.iter().any(|known| {
            known.version == request.revision
                && !request.installed.is_empty()
                && known.first_deployed != request.installed
        });
        let reinstalled = reused_number || release.newest_revision() < request.revision;
        Self { release, since: if reinstalled { 0 } else { request.revision }, reported }
    }

    /// Whether an install or upgrade since the request has succeeded, and was not rolled back.
    pub fn has_success(&self) -> bool {
        self.revisions().iter().enumerate().any(|(index, revision)| {
            revision.version > self.since && self.passed(revision) && !self.is_rollback(index) && !self.is_undone(index)
        })
    }

    /// Whether an install or upgrade since the request has failed, or was rolled back.
    pub fn has_failure(&self) -> bool {
        self.revisions().iter().enumerate().any(|(index, revision)| {
            let rolled_back = index > 0 && self.is_rollback(index - 1);
            revision.version > self.since && !revision.is_pending() && (!self.passed(revision) || rolled_back)
        })
    }

    fn revisions(&self) -> &'a [ReleaseSnapshot] {
        &self.release.status.history
    }

    fn passed(&self, revision: &ReleaseSnapshot) -> bool {
        revision.succeeded() && (!revision.tests_failed || self.release.ignores_test_failures())
    }

    /// Whether a revision was rolled back, or may yet be. Helm marks such a revision `superseded`, just like one that a
    /// good upgrade replaced. So this looks at the next revision or, for the newest, at the result of its tests.
    fn is_undone(&self, index: usize) -> bool {
        match index.checked_sub(1) {
            Some(next) => self.is_rollback(next),
            None => matches!(self.release.ready(), ("False", "TestFailed") | ("Unknown", "AwaitingTests")),
        }
    }

    /// Whether a revision is a rollback. Flux records each revision's `action` only from 2.8, so before
    /// that it is inferred.
    fn is_rollback(&self, index: usize) -> bool {
        let revision = &self.revisions()[index];
        if !revision.action.is_empty() {
            return revision.action == "rollback";
        }
        if index == 0 && self.release.reports_rollback() {
            return true;
        }
        if self.reported || !self.looks_like_rollback(index) {
            return false;
        }
        if index > 0 {
            // The conditions describe only the newest revision. If this one was an upgrade, a later success will tell.
            return true;
        }
        if revision.version == self.since + 1 {
            // This is the first revision since the request, so it is the forced upgrade.
            return false;
        }
        // A forced upgrade has the same chart and values as the revision before it. Flux therefore finds the rolled
        // back release in sync, and replaces its `Remediated` condition with `Ready=True`. Only the spec still tells.
        self.release.ready() == ("Unknown", "Progressing")
            || self.release.has_failed()
            || self.release.rolls_back_failures()
    }

    /// A rollback follows a failed revision, and repeats the chart and values of the last good one.
    fn looks_like_rollback(&self, index: usize) -> bool {
        let revision = &self.revisions()[index];
        let older = &self.revisions()[index + 1..];
        let Some(previous) = older.first() else {
            // Flux has dropped the revision before it from the history, and that one may have failed.
            return index > 0 && revision.version > self.since + 1;
        };
        if self.passed(previous) {
            return false;
        }
        let last_good = older.iter().find(|earlier| self.passed(earlier));
        last_good.is_some_and(|good| {
            good.chart_version == revision.chart_version && good.config_digest == revision.config_digest
        })
    }
}
