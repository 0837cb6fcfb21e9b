//! Updating one cluster's schema file, and deciding when to poll the cluster again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use stackgate_model::wording::some_of;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::definitions::Definitions;
use super::folder::{FileName, Folder};
use super::format;
use super::source::{Group, REQUESTS_AT_ONCE, Source};
use crate::output::causes;

/// Changes that follow each other this closely cause one rebuild.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_BURST: Duration = Duration::from_secs(5);
/// How long a single export waits for OpenAPI to describe what discovery lists.
const CATCH_UP: Duration = Duration::from_secs(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
const SLOWEST_LOOK: Duration = Duration::from_mins(5);

/// Why a group's definitions are out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Gap {
    /// Discovery is ahead of OpenAPI.
    Lagging(String),
    /// Discovery fails for the group. A later discovery will show when it has recovered.
    Unavailable(String),
    /// The group's OpenAPI document could not be read.
    Unread(String),
}

pub struct Export {
    source: Source,
    folder: Arc<Folder>,
    /// A hash of the file and of what it was built from. The file is not rebuilt while this stays the same.
    built: Option<u64>,
    gaps: Vec<Gap>,
    reported: Vec<Gap>,
}

impl Export {
    pub fn new(source: Source, folder: Arc<Folder>) -> Self {
        Self { source, folder, built: None, gaps: Vec::new(), reported: Vec::new() }
    }

    /// Refreshes the file until OpenAPI has caught up with discovery, or [`CATCH_UP`] has passed.
    pub async fn once(&mut self, name: &FileName) -> Result<()> {
        self.rebuild(name).await?;
        let deadline = Instant::now() + CATCH_UP;
        while self.gaps.iter().any(|gap| matches!(gap, Gap::Lagging(_))) && Instant::now() < deadline {
            sleep(QUIET).await;
            self.rebuild(name).await?;
        }
        self.report(name);
        Ok(())
    }

    /// Refreshes the file, and returns true if every group is up to date.
    pub async fn refresh(&mut self, name: &FileName) -> Result<bool> {
        self.rebuild(name).await?;
        self.report(name);
        Ok(self.gaps.is_empty())
    }

    async fn rebuild(&mut self, name: &FileName) -> Result<()> {
        let groups = self.source.groups().await?;
        let before = self.folder.read(name)?;
        if self.built == Some(fingerprint(&groups, &before)) {
            return Ok(());
        }
        self.built = None;
        let mut all = Definitions::default();
        let mut gaps = Vec::new();
        let mut failed = Vec::new();
        let reads: Vec<_> = groups.iter().map(|group| read(&self.source, group)).collect();
        let mut reads = stream::iter(reads).buffered(REQUESTS_AT_ONCE).zip(stream::iter(&groups));
        while let Some(((definitions, gap), group)) = reads.next().await {
            match definitions {
                Some(definitions) => all.merge(definitions),
                None => failed.push(&group.name),
            }
            gaps.extend(gap);
        }
        if failed.len() == groups.len()
            && let Some(Gap::Lagging(why) | Gap::Unavailable(why) | Gap::Unread(why)) = gaps.first()
        {
            anyhow::bail!("no API group can be read: {why}");
        }
        if !failed.is_empty() {
            let last_good = format::decode(&before).unwrap_or_default();
            for group in failed {
                all.merge(last_good.of_group(group));
            }
        }

        let after = self.folder.encoder.encode(all, self.source.prefix())?;
        if after != before {
            self.folder.write(name, &after)?;
            info!(file = %name, bytes = after.len(), "wrote the schemas");
        }
        if !gaps.iter().any(|gap| matches!(gap, Gap::Unread(_))) {
            self.built = Some(fingerprint(&groups, &after));
        }
        self.gaps = gaps;
        Ok(())
    }

    fn report(&mut self, name: &FileName) {
        for gap in self.gaps.iter().filter(|gap| !self.reported.contains(gap)) {
            match gap {
                Gap::Lagging(what) => warn!(file = %name, "{what}"),
                Gap::Unavailable(why) | Gap::Unread(why) => {
                    warn!(file = %name, "an API group keeps its last good definitions: {why}");
                }
            }
        }
        self.reported.clone_from(&self.gaps);
    }
}

async fn read(source: &Source, group: &Group) -> (Option<Definitions>, Option<Gap>) {
    let kinds = match &group.kinds {
        Ok(kinds) if kinds.is_empty() => return (Some(Definitions::default()), None),
        Ok(kinds) => kinds,
        Err(why) => return (None, Some(Gap::Unavailable(why.clone()))),
    };
    let lagging = |what: &str| Gap::Lagging(format!("OpenAPI does not describe {what} of /{} yet", group.path));
    if group.published.is_none() {
        return (None, Some(lagging("the kinds")));
    }
    match source.schemas(group).await {
        Ok(schemas) => {
            let (definitions, missing) = Definitions::from_openapi(schemas, kinds);
            let names = some_of(missing.iter().map(|kind| &kind.name), ", ");
            (Some(definitions), (!missing.is_empty()).then(|| lagging(&names)))
        }
        Err(error) => (None, Some(Gap::Unread(causes(error.as_ref())))),
    }
}

fn fingerprint(groups: &[Group], file: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (groups, file).hash(&mut hasher);
    hasher.finish()
}

/// When to poll a cluster. Nothing announces that OpenAPI has caught up with a change, so each change is followed by
/// polls at growing intervals.
pub struct Pace<T> {
    pub changes: watch::Receiver<T>,
    pause: Duration,
}

impl<T> Pace<T> {
    pub fn new(changes: watch::Receiver<T>) -> Self {
        Self { changes, pause: QUIET }
    }

    /// Waits until the next poll is due. That is sooner if the last one was not `settled`.
    pub async fn next(&mut self, settled: bool) {
        self.pause = (self.pause * 2).min(if settled { SLOWEST_LOOK } else { SLOWEST_RETRY });
        if self.changed_within(self.pause).await {
            self.pause = QUIET;
            self.quiet().await;
        }
    }

    /// Waits for the end of a burst of changes.
    pub async fn quiet(&mut self) {
        let deadline = Instant::now() + LONGEST_BURST;
        while Instant::now() < deadline && self.changed_within(QUIET).await {}
    }

    async fn changed_within(&mut self, time: Duration) -> bool {
        let changed = async {
            if self.changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        timeout(time, changed).await.is_ok()
    }
}
