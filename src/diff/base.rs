//! `--base`: comparing with other files rather than with a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use stackgate_model::Observed;
use stackgate_model::diff::Comparison;

use super::objects;
use crate::check::{Input, InputArgs, Report};

pub fn compare(input: &Input, args: &InputArgs, base: &[PathBuf]) -> Result<Comparison> {
    let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
    ensure!(!(reads_stdin(&args.paths) && reads_stdin(base)), "only one of PATH and --base can be `-`");
    let base = Input::load(&InputArgs { paths: base.to_vec(), ..args.clone() }).context("cannot use the base")?;
    // An unreadable object in the base would look new, so that is an error. An invalid but readable one is allowed,
    // since the files may be fixing it.
    let faults: Vec<_> = base.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).cloned().collect();
    if !faults.is_empty() {
        bail!("cannot use the base\n{}", Report::new(&base, faults, Vec::new()).problems(false).trim_end());
    }

    let namespace = args.namespace()?;
    let mut comparison = Comparison::with_files(input.snapshot.install().clone());
    comparison.set_schemas(base.snapshot.schemas(), input.snapshot.schemas());
    for (id, object) in objects(&base, &namespace)? {
        if let Some(cached) = base.snapshot.get(&id) {
            comparison.add_existing(id, cached, Some(object.to_string().into()));
        }
    }
    for (id, object) in objects(input, &namespace)? {
        comparison.apply(&id, &object);
    }
    comparison.delete_the_rest();
    Ok(comparison)
}
