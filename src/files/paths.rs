//! From the command line's paths to files.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::{MOST_BYTES, Parsed, parse};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct File {
    pub name: String,
    /// Whether it was asked for by name, rather than found in a folder.
    pub named: bool,
    pub parsed: Parsed,
}

/// Reads files, folders and `-`, each file once.
pub fn read(paths: &[PathBuf]) -> Result<Vec<File>> {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    for given in paths {
        let is_folder = given.as_os_str() != "-" && given.is_dir();
        let found = if is_folder { manifests_in(given)? } else { vec![given.clone()] };
        for path in found {
            if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                files.push(read_file(&path, !is_folder)?);
            }
        }
    }
    Ok(files)
}

/// Returns the manifests below a folder, sorted by name. Hidden entries and links to folders are passed over.
fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let path = entry.with_context(|| format!("cannot read {}", folder.display()))?.into_path();
        let is_manifest = path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
        // A dangling link is kept, so that reading it reports the missing file.
        if is_manifest && (path.is_file() || !path.exists()) {
            found.push(path);
        }
    }
    ensure!(!found.is_empty(), "{} holds no .yaml, .yml or .json file", folder.display());
    Ok(found)
}

fn read_file(path: &Path, named: bool) -> Result<File> {
    let limited = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let (name, bytes) = if path.as_os_str() == "-" {
        ("<stdin>".to_owned(), limited(&mut io::stdin()))
    } else {
        (path.display().to_string(), fs::File::open(path).and_then(|mut file| limited(&mut file)))
    };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= MOST_BYTES, "{name} is larger than the limit of {} MiB; split it", MOST_BYTES >> 20);
    Ok(File { name, named, parsed: parse(&bytes) })
}
