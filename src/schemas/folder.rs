//! The folder that a gateway reads, and the record of which files in it are ours.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stackgate_model::wording::quoted;
use tracing::info;

use super::format::{self, Encoder};

const RECORD: &str = ".stackgate-workspaces";
const UNFINISHED: &str = ".stackgate-unfinished-";
/// An unfinished file this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_mins(10);

/// A name that stays inside the folder, and is not one of its hidden files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FileName(String);

impl TryFrom<String> for FileName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.".contains(c));
        ensure!(
            plain && (1..=255).contains(&name.len()) && !name.starts_with('.'),
            "the path {} is refused: a file's name is up to 255 letters, digits and `:-_.`, with no dot first",
            quoted(&name)
        );
        Ok(Self(name))
    }
}

impl FileName {
    pub fn plain_cluster() -> Self {
        Self("kubernetes".to_owned())
    }
}

impl std::fmt::Display for FileName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Folder {
    path: PathBuf,
    /// How the schema files in it are laid out.
    pub encoder: Encoder,
    /// The logical cluster that each workspace file is written for. Kept on disk, to outlive a restart.
    owners: Mutex<BTreeMap<FileName, String>>,
}

impl Folder {
    pub fn open(path: &Path, encoder: Encoder) -> Result<Self> {
        let entries = fs::create_dir_all(path).and_then(|()| fs::read_dir(path));
        for entry in entries.with_context(|| format!("cannot use the folder {}", path.display()))?.flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) && age() > Some(ABANDONED) {
                remove(&entry.path())?;
            }
        }
        let record = path.join(RECORD);
        let owners = match read(&record)?.as_slice() {
            [] => BTreeMap::new(),
            bytes => serde_json::from_slice(bytes)
                .with_context(|| format!("{} is damaged; remove it to start afresh", record.display()))?,
        };
        Ok(Self { path: path.to_owned(), encoder, owners: Mutex::new(owners) })
    }

    /// Reads a file of the folder. The result is empty if there is no such file.
    pub fn read(&self, name: &FileName) -> Result<Vec<u8>> {
        read(&self.path.join(&name.0))
    }

    fn refuse_foreign(&self, name: &FileName) -> Result<()> {
        let present = self.read(name)?;
        let replaceable = present.is_empty() || format::decode(&present).is_some();
        ensure!(replaceable, "the file {name} is someone else's, and holds no schemas; move it away");
        Ok(())
    }

    pub fn write(&self, name: &FileName, bytes: &[u8]) -> Result<()> {
        if !self.owners.lock().contains_key(name) {
            self.refuse_foreign(name)?;
        }
        self.replace(&name.0, bytes)
    }

    /// The logical clusters that have a file.
    pub fn clusters(&self) -> BTreeSet<String> {
        self.owners.lock().values().cloned().collect()
    }

    /// Records that a file belongs to a logical cluster. Call it before writing the file, so that a crash cannot leave
    /// one of our files unrecorded.
    pub fn claim(&self, name: &FileName, cluster: &str) -> Result<()> {
        let mut owners = self.owners.lock();
        match owners.get(name) {
            Some(owner) if owner == cluster => return Ok(()),
            Some(owner) => bail!("the file {name} still belongs to the logical cluster {owner}"),
            None => {}
        }
        self.refuse_foreign(name)?;
        let mut claimed = owners.clone();
        claimed.insert(name.clone(), cluster.to_owned());
        self.replace(RECORD, &serde_json::to_vec(&claimed)?)?;
        *owners = claimed;
        Ok(())
    }

    /// Removes a cluster's files, all but `keep`.
    pub fn release(&self, cluster: &str, keep: Option<&FileName>) -> Result<()> {
        let mut owners = self.owners.lock();
        let owned = owners.iter().filter(|(name, owner)| *owner == cluster && Some(*name) != keep);
        for name in owned.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            remove(&self.path.join(&name.0))?;
            owners.remove(&name);
            self.replace(RECORD, &serde_json::to_vec(&*owners)?)?;
            info!(file = %name, "removed the schemas");
        }
        Ok(())
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let write = || -> io::Result<()> {
            let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)?;
            file.write_all(bytes)?;
            // The gateway often runs as another user. To read a file with credentials, it has to be in our group.
            let mode = if self.encoder.has_credentials() { 0o640 } else { 0o644 };
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result.with_context(|| format!("cannot read {}", path.display())),
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> FileName {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn a_name_cannot_leave_the_folder_or_hide_in_it() {
        for path in ["", ".", "..", "../up", "/top", "a/b", "a\\b", "a\0", RECORD, &"a".repeat(256)] {
            assert!(FileName::try_from(path.to_owned()).unwrap_err().to_string().contains("is refused"), "{path}");
        }
        assert_eq!(name("root:org:team-1").to_string(), "root:org:team-1");
    }

    #[test]
    fn a_path_passes_to_a_new_cluster_only_once_the_old_one_is_gone() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::open(dir.path(), Encoder::default()).unwrap();
        folder.claim(&name("root:a"), "old").unwrap();
        let refusal = folder.claim(&name("root:a"), "new").unwrap_err().to_string();
        assert_eq!(refusal, "the file root:a still belongs to the logical cluster old");
        folder.release("old", None).unwrap();
        folder.claim(&name("root:a"), "new").unwrap();
        assert_eq!(
            Folder::open(dir.path(), Encoder::default()).unwrap().clusters(),
            BTreeSet::from(["new".to_owned()])
        );
    }

    #[test]
    fn a_file_that_holds_something_else_is_not_taken() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("root"), "notes").unwrap();
        let refusal = Folder::open(dir.path(), Encoder::default()).unwrap().claim(&name("root"), "root").unwrap_err();
        assert!(refusal.to_string().contains("someone else's"), "{refusal}");
    }
}
