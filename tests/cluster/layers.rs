//! The top-level modules of a crate use each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

/// A crate's modules, lowest layer first. A module may use only those of the layers before its own.
type Layers = &'static [&'static [&'static str]];

const BINARY: Layers = &[
    &["files", "install", "output", "progress", "proxy"],
    &["cache", "connection"],
    &["fetch"],
    &["check", "controller", "manifests", "schemas", "status"],
    &["explain", "import", "render", "rollout", "serve"],
    &["diff"],
    &["cli"],
];

const MODEL: Layers = &[
    &["bulk", "kind", "labels", "wording", "yaml"],
    &["problem", "quantity", "syntax"],
    &["api"],
    &["language"],
    &["field", "schemas"],
    &["inventory", "monitors", "record", "workload"],
    &["template"],
    &["observed"],
    &["resolved"],
    &["plan"],
    &["metadata", "release"],
    &["decide"],
    &["checks"],
    &["admission"],
    &["diff", "explain", "import", "json_schema", "overview"],
];

/// The modules that stand outside the layers. `compat` holds former names, which each module exports where they used
/// to be. `world` is compiled only for tests.
const EXEMPT: [&str; 2] = ["compat", "world"];

/// Each crate's root file, and its layers.
const CRATES: &[(&str, Layers)] = &[("src/main.rs", BINARY), ("model/src/lib.rs", MODEL)];

#[test]
fn each_module_uses_only_the_layers_below_it() {
    let mut faults = Vec::new();
    for (root, layers) in CRATES {
        let layer_of = |module: &str| layers.iter().position(|layer| layer.contains(&module));
        for (module, used) in uses_by_module(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root)) {
            if EXEMPT.contains(&module.as_str()) {
                continue;
            }
            let Some(own_layer) = layer_of(&module) else {
                faults.push(format!("{root}: {module} is in no layer"));
                continue;
            };
            for other in used {
                if other == module || EXEMPT.contains(&other.as_str()) {
                    continue;
                }
                if layer_of(&other).is_none_or(|layer| layer >= own_layer) {
                    faults.push(format!("{root}: {module} uses {other}, which is not in a layer below it"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn grouped_and_inline_paths_are_found_and_comments_and_tests_are_not() {
    let source = "use crate::{a, b::{x, y}, c::Z};\n// crate::no\nfn f() { crate::d::g(super::e::H) }\n\
                  #[cfg(test)]\nmod tests { use crate::no; }";
    assert_eq!(names_after("crate::", source), ["a", "b", "c", "d"]);
    assert_eq!(names_after("super::", source), ["e"]);
}

/// Returns the top-level modules that each top-level module names, outside its tests.
fn uses_by_module(root: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let folder = root.parent().unwrap();
    let reexports = reexports(&fs::read_to_string(root).unwrap());
    let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for entry in WalkDir::new(folder) {
        let file = entry.unwrap().into_path();
        if file == root || file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let relative = file.strip_prefix(folder).unwrap().with_extension("");
        let path: Vec<&str> =
            relative.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        if path.contains(&"tests") {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let mut names = names_after("crate::", &source);
        names.extend(names_after(&"super::".repeat(path.len()), &source));
        let modules = names.into_iter().map(|name| reexports.get(&name).cloned().unwrap_or(name));
        uses.entry(path[0].to_owned()).or_default().extend(modules);
    }
    uses
}

/// Maps each name that a crate's root exports with `pub use` to the module that it comes from.
fn reexports(root: &str) -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    for statement in root.split("pub use ").skip(1) {
        let statement = statement.split(';').next().unwrap();
        let mut words = statement.split(|c| !is_in_name(c)).filter(|word| !["", "self", "crate"].contains(word));
        let module = words.next().unwrap();
        modules.extend(words.map(|name| (name.to_owned(), module.to_owned())));
    }
    modules
}

/// Returns the first segment of each path that follows `prefix`. A group in braces gives one for each of its members.
fn names_after(prefix: &str, source: &str) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: Vec<&str> = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let mut paths = Vec::new();
    for rest in code.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(group) => paths.extend(members(group)),
            None => paths.push(rest),
        }
    }
    let first_segment = |path: &str| path.trim_start().chars().take_while(|c| is_in_name(*c)).collect::<String>();
    paths.into_iter().map(first_segment).filter(|name| !name.is_empty()).collect()
}

/// Returns the text from the start of each member of a group, given the text after its opening brace.
fn members(group: &str) -> Vec<&str> {
    let mut members = vec![group];
    let mut depth = 0;
    for (at, c) in group.char_indices() {
        match c {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => members.push(&group[at + 1..]),
            _ => {}
        }
    }
    members
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
