//! The metrics that name objects. They are read off the cache at each scrape, so that none outlives its object or
//! this replica's leadership.

use std::{fmt, sync::Weak};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use stackgate_model::{
    Kind,
    api::{ConfigDigestStatus, Health, Phase, Reason, RolloutStatus, Stored, WorkloadMonitor, WorkloadMonitorStatus},
    decide::rollout,
    observed::Query,
    wording::clip,
};

use super::Context;

#[derive(Debug, Default)]
pub(super) struct Gauges(pub Mutex<Weak<Context>>);

type Sample = (Vec<(&'static str, String)>, i32);
type OfMonitor = fn(&WorkloadMonitor, &WorkloadMonitorStatus) -> Option<i32>;
type OfDigest = fn(&ConfigDigestStatus) -> i32;
type OfRollout = fn(&RolloutStatus, &Health) -> i32;

const MONITORS: [(&str, &str, OfMonitor); 5] = [
    ("replicas", "Pods that are expected", |monitor, _| monitor.spec.replicas),
    ("min_replicas", "Pods that must be ready", |monitor, _| Some(monitor.spec.needed())),
    ("observed_replicas", "Matching pods that are alive", |_, status| Some(status.observed_replicas)),
    ("available_replicas", "Matching pods that are ready", |_, status| Some(status.available_replicas)),
    ("operational", "Whether enough pods are ready", |_, status| Some(status.operational.into())),
];

const DIGESTS: [(&str, &str, OfDigest); 4] = [
    ("targets", "HelmReleases that match", |status| status.targets),
    ("up_to_date", "Targets that have the digest", |status| status.up_to_date),
    ("in_flight", "Targets that were asked to upgrade and have not yet", |status| status.in_flight),
    ("failed", "Targets whose upgrade has failed", |status| status.failed),
];

const ROLLOUTS: [(&str, &str, OfRollout); 6] = [
    ("components", "Components that take part in its rollouts", |status, _| status.total),
    ("updated", "Components on the newest revision", |status, _| status.updated),
    ("failed", "Components that have failed on the newest revision", |status, _| status.failed),
    ("in_progress", "Whether Components are moving or soaking", |_, health| health.is(Reason::RollingOut).into()),
    ("paused", "Whether it waits to be resumed", |_, health| health.is(Reason::RolloutPaused).into()),
    ("halted", "Whether it has halted or was rolled back", |_, health| (health.phase == Phase::Stalled).into()),
];

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(context) = self.0.lock().upgrade() else { return Ok(()) };
        let observed = context.observed();
        let monitors = observed.find(&Query::All(Kind::WorkloadMonitor));
        let monitors: Vec<_> = monitors.iter().filter_map(|id| observed.existing(id)).collect();
        for (name, help, value) in MONITORS {
            let samples = monitors.iter().filter_map(|existing| {
                let monitor = existing.monitor()?;
                let status = monitor.status().filter(|status| status.observed_generation > 0)?;
                Some((labels(monitor), value(monitor, status)?))
            });
            gauge(&mut encoder, &format!("stackgate_monitor_{name}"), help, samples)?;
        }
        let digests = observed.find(&Query::All(Kind::ConfigDigest));
        for (name, help, value) in DIGESTS {
            let samples = digests.iter().filter_map(|id| {
                Some((vec![("name", id.name.to_string())], value(observed.config_digest(&id.name)?.status()?)))
            });
            gauge(&mut encoder, &format!("stackgate_config_digest_{name}"), help, samples)?;
        }
        let owners = [Kind::Template, Kind::VersionSet].map(|kind| observed.find(&Query::All(kind))).concat();
        for (name, help, value) in ROLLOUTS {
            let samples = owners.iter().filter_map(|id| {
                let object = observed.get(id)?;
                let reported = rollout::reported(&object)?;
                let labels = vec![("kind", id.kind.name().to_owned()), ("name", id.name.to_string())];
                Some((labels, value(reported.rollout?, &reported.health)))
            });
            gauge(&mut encoder, &format!("stackgate_rollout_{name}"), help, samples)?;
        }
        let problems = context.release_problems.reasons().into_iter().map(|(id, reason)| {
            (vec![("namespace", id.namespace.into()), ("name", id.name.into()), ("reason", reason.to_owned())], 1)
        });
        gauge(&mut encoder, "stackgate_release_problem", "A HelmRelease whose monitors cannot be kept", problems)
    }
}

fn labels(monitor: &WorkloadMonitor) -> Vec<(&'static str, String)> {
    let text = |text: Option<&str>| clip(text.unwrap_or_default(), 63);
    vec![
        ("namespace", monitor.namespace().to_owned()),
        ("name", monitor.name().to_owned()),
        ("kind", text(monitor.spec.kind.as_deref())),
        ("type", text(monitor.spec.type_.as_deref())),
    ]
}

fn gauge(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl Iterator<Item = Sample>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in samples {
        family.encode_family(&labels)?.encode_gauge(&i64::from(value))?;
    }
    Ok(())
}
