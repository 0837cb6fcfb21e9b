//! `storage`: the volumes that a Template declares.

use std::collections::BTreeSet;

use super::{host_path, pod_checks::mount_path};
use crate::{
    Cause, Path,
    api::{AccessMode, Storage, TemplateSpec},
    field::{self, Compiler, Field},
    quantity::Amount,
    syntax,
    wording::quoted,
};

#[derive(Debug)]
pub(crate) struct Template {
    pub declared: Storage,
    pub size: Option<Field<String>>,
    pub class: Option<Field<String>>,
    pub host_path: Option<Field<bool>>,
}

impl Template {
    pub fn compile(spec: &TemplateSpec, compiler: &mut Compiler) -> Vec<Self> {
        let mut names = BTreeSet::new();
        let mut mounts: BTreeSet<&str> = spec.config.iter().filter_map(|config| config.mount_path.as_deref()).collect();
        let mut compiled = Vec::new();
        for (index, declared) in spec.storage.iter().enumerate() {
            let at = Path::new("spec.storage").index(index);
            let template = Self {
                declared: declared.clone(),
                size: declared.size.as_ref().map(|source| compiler.field(at.field("size"), &source.0, size)),
                class: compiler.optional(
                    at.field("storageClassName"),
                    declared.storage_class_name.as_ref(),
                    field::name,
                ),
                host_path: compiler.optional(at.field("hostPath"), declared.host_path.as_ref(), field::flag),
            };
            let problems = &mut compiler.problems;
            problems.check(at.field("name"), syntax::dns_label(&declared.name));
            if declared.name == "config" {
                problems.invalid(at.field("name"), "\"config\" is reserved for the config files; choose another name");
            } else if !names.insert(&declared.name) {
                problems.invalid(at.field("name"), "another volume has this name; give each its own");
            }
            if let Some(path) = &declared.mount_path {
                problems.check(at.field("mountPath"), mount_path(path));
                if !mounts.insert(path) {
                    problems.invalid(
                        at.field("mountPath"),
                        "the config or another volume is mounted there; choose another",
                    );
                }
            }
            if declared.access_modes.len() > 1 && declared.access_modes.contains(&AccessMode::ReadWriteOncePod) {
                problems.invalid(at.field("accessModes"), "ReadWriteOncePod must stand alone; remove the others");
            }
            let class = template.class.as_ref().and_then(Field::constant).is_some();
            if template.host_path.as_ref().and_then(Field::constant) == Some(true)
                && let Some((field, message)) = host_path::fault(declared, class)
            {
                problems.add(Cause::Storage, at.field(field), message);
            }
            compiled.push(template);
        }
        compiled
    }
}

pub(crate) fn single_node(modes: &[AccessMode]) -> bool {
    let read_only = !modes.is_empty() && modes.iter().all(|mode| *mode == AccessMode::ReadOnlyMany);
    !read_only && !modes.contains(&AccessMode::ReadWriteMany)
}

pub(crate) fn size(text: &str) -> Result<String, String> {
    if Amount::parse(text)? <= Amount::ZERO {
        return Err(format!("{} is no size for a volume; use one like 1Gi", quoted(text)));
    }
    Ok(text.to_owned())
}
