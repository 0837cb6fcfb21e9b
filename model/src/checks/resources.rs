//! Amounts in the wrong unit, and programs that are told to use more memory than they may.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, Volume};
use regex::Regex;

use super::{
    Code,
    finding::{Findings, Place},
    pod::{Pod, amount_path, amounts, command_line, env_values},
};
use crate::{Path, quantity::Amount, wording::quoted};

const MEBIBYTE: Amount = Amount::whole(1 << 20);
/// The lowest memory limit that container runtimes accept.
const LEAST_MEMORY_LIMIT: Amount = Amount::whole(4 << 20);
/// The core counts of real large machines. Any other CPU amount of 100 or more is taken for millicores that lack their
/// `m`.
const LARGE_MACHINES: [i64; 7] = [104, 112, 120, 128, 176, 192, 224];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        let resources = container.resources.iter();
        for (field, list) in resources.flat_map(|all| [("limits", &all.limits), ("requests", &all.requests)]) {
            for (name, quantity) in list.iter().flatten() {
                check_unit(&at, field, name, &quantity.0, findings);
            }
        }
        if let Some(limit) = amounts(container, "limits").get("memory")
            && let Some(request) = amounts(container, "requests").get("memory")
            && *limit >= Amount::whole(128 << 30)
            && *request < Amount::whole(1 << 30)
        {
            let message = format!(
                "a limit of {} beside a request of {} limits nothing; did you mean Mi?",
                limit.show("memory"),
                request.show("memory")
            );
            findings
                .add(Code::Unit, amount_path(&at, "limits", "memory"), message)
                .and(amount_path(&at, "requests", "memory"));
        }
        check_program_settings(pod, &at, container, findings);
    }
    for (at, volume) in pod.volumes() {
        check_volume_in_memory(pod, &at, volume, findings);
        if let Some(limit) = volume.empty_dir.as_ref().and_then(|empty_dir| empty_dir.size_limit.as_ref())
            && let Some(message) = too_few_bytes(&limit.0, "Mi")
        {
            findings.add(Code::Unit, at.field("emptyDir").field("sizeLimit"), message);
        }
    }
}

/// Checks an `emptyDir` with `medium: Memory`, whose files count against the memory limit.
fn check_volume_in_memory(pod: &Pod<'_>, at: &Path, volume: &Volume, findings: &mut Findings) {
    let Some(empty_dir) = volume.empty_dir.as_ref().filter(|empty_dir| empty_dir.medium.as_deref() == Some("Memory"))
    else {
        return;
    };
    let [container] = &pod.spec.containers[..] else { return };
    if let Some(size) = empty_dir.size_limit.as_ref().and_then(|size| Amount::parse(&size.0).ok())
        && let Some(limit) = amounts(container, "limits").get("memory")
        && size > *limit
    {
        let message = format!(
            "is above the memory limit of {}, which its files count against; lower it, or raise the limit",
            limit.show("memory")
        );
        let limit_at = amount_path(&Path::new("containers").index(0), "limits", "memory");
        findings.add(Code::HeapAboveLimit, at.field("emptyDir").field("sizeLimit"), message).and(limit_at);
    }
}

/// The message for a size that lacks its unit, or has `m` for it.
pub(super) fn too_few_bytes(text: &str, unit: &str) -> Option<String> {
    let amount = Amount::parse(text).ok()?;
    let number = text.trim_end_matches('m');
    if amount <= Amount::ZERO || number.parse::<f64>().is_err() || amount >= MEBIBYTE {
        return None;
    }
    let is = if number == text { "bytes" } else { "thousandths of a byte" };
    Some(format!("{} is {number} {is}; write {number}{unit}", quoted(text)))
}

fn check_unit(at: &Path, field: &str, name: &str, text: &str, findings: &mut Findings) {
    let Ok(amount) = Amount::parse(text) else { return };
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let shown = quoted(text);
    let (code, message) = match name {
        "memory" if field == "limits" && amount > Amount::ZERO && amount < LEAST_MEMORY_LIMIT => {
            let why = too_few_bytes(text, "Mi").unwrap_or_else(|| format!("raise {shown}"));
            (Code::MemoryLimit, format!("no container can start within this limit: {why}"))
        }
        "memory" if amount >= Amount::whole(8 << 40) => {
            (Code::Unit, format!("{shown} is more than any machine has; write Mi or Gi"))
        }
        "memory" | "ephemeral-storage" => {
            let Some(message) = too_few_bytes(text, "Mi") else { return };
            (Code::Unit, message)
        }
        "cpu" if amount >= Amount::whole(100) && !LARGE_MACHINES.map(Amount::whole).contains(&amount) => {
            let is = if unit.is_empty() { "whole cores" } else { "a number of cores, with a unit for bytes" };
            (Code::Unit, format!("{shown} is {is}; for thousandths of a core write {number}m"))
        }
        "cpu" if field == "limits" && unit == "m" && ["1", "2", "3", "4"].contains(&number) => (
            Code::Unit,
            format!("{shown} is thousandths of a core, too little to start a program; for cores write {number}"),
        ),
        "cpu" if unit == "m" && number.starts_with("0.") => {
            (Code::Unit, format!("{shown} is less than a thousandth of a core; write {number}"))
        }
        _ => return,
    };
    findings.add(code, amount_path(at, field, name), message);
}

/// A setting of how much memory a program takes.
struct Setting<'a> {
    name: &'a str,
    number: &'a str,
    unit: &'a str,
}

impl Setting<'_> {
    fn all_in(text: &str) -> Vec<Setting<'_>> {
        static SETTING: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
            let names = "-Xm[xs]|MaxHeapSize|MaxRAMPercentage|max[-_]old[-_]space[-_]size|GOMEMLIMIT|maxmemory|\
                         innodb[-_]buffer[-_]pool[-_]size|shared_buffers|wiredTigerCacheSizeGB";
            Regex::new(&format!(r#"({names})[ =:"']*([0-9]+(?:\.[0-9]+)?)([a-zA-Z]*)"#))
        });
        // Most pods have no memory setting, so this quick test spares them the regular expression.
        let hints = ["-Xm", "Max", "space", "GOMEM", "maxmemory", "buffer", "wiredTiger"];
        if !hints.iter().any(|hint| text.contains(hint)) {
            return Vec::new();
        }
        let Ok(pattern) = &*SETTING else { return Vec::new() };
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let found = lines.flat_map(|line| pattern.captures_iter(line)).map(|captures| captures.extract().1);
        found.map(|[name, number, unit]| Setting { name, number, unit }).collect()
    }

    /// The fix, if the program does not know this unit and will not start.
    fn wrong_unit(&self) -> Option<&'static str> {
        match self.name {
            "-Xmx" | "-Xms" if self.unit.len() > 1 || self.number.contains('.') => {
                Some("write a whole number with m or g")
            }
            "-Xmx" if self.unit.is_empty() && self.number.len() < 7 => Some("add m or g, or it counts bytes"),
            "GOMEMLIMIT" if !["", "B", "KiB", "MiB", "GiB", "TiB"].contains(&self.unit) => Some("write MiB or GiB"),
            "maxmemory" | "shared_buffers" if self.unit.ends_with('i') => Some("write MB or GB"),
            _ => None,
        }
    }

    fn bytes(&self) -> f64 {
        let power = match (self.name, self.unit.to_ascii_lowercase().chars().next()) {
            ("wiredTigerCacheSizeGB", _) | (_, Some('g')) => 3,
            (_, Some('k')) => 1,
            (_, Some('m')) => 2,
            (name, None) if name.contains("space") => 2,
            _ => 0,
        };
        self.number.parse::<f64>().unwrap_or_default() * 1024_f64.powi(power)
    }

    fn exceeds(&self, limit: Amount) -> bool {
        let bytes = self.bytes();
        if self.name == "MaxRAMPercentage" {
            return bytes >= 100.0;
        }
        // `GOMEMLIMIT` is a soft limit on all of Go's memory, so it may equal the container's limit. The other settings
        // cover only part of a program's memory.
        if self.name == "GOMEMLIMIT" { bytes > limit.approximate() } else { bytes >= limit.approximate() }
    }
}

fn check_program_settings(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let mut texts: Vec<(Place, String)> = Vec::new();
    let words = command_line(at, container);
    for (index, (word_at, word)) in words.iter().enumerate() {
        // A flag's value may be the next word.
        match words
            .get(index + 1)
            .filter(|(_, next)| word.starts_with("--") && next.starts_with(|c: char| c.is_ascii_digit()))
        {
            Some((next_at, next)) => texts.push((next_at.into(), format!("{word} {next}"))),
            None => texts.push((word_at.into(), (*word).to_owned())),
        }
    }
    texts.extend(env_values(at, container).into_iter().map(|(at, name, value)| (at.into(), format!("{name}={value}"))));
    if *at == Path::new("containers").index(0) && pod.hook.is_none() {
        texts.extend(
            pod.config.iter().map(|(name, value)| (Place::component("spec.config"), format!("{name}={value}"))),
        );
    }
    // Java's command line overrides the heap size that a variable gives.
    if words.iter().any(|(_, word)| word.starts_with("-Xmx")) {
        texts.retain(|(_, text)| !text.starts_with("JAVA_TOOL_OPTIONS="));
    }
    check_heap_order(&texts, findings);
    for (place, text) in texts {
        for setting in Setting::all_in(&text) {
            let name = setting.name;
            if let Some(fix) = setting.wrong_unit() {
                findings.add(Code::Unit, place.clone(), format!("{name} does not take an amount in this form; {fix}"));
            } else if let Some(limit) = amounts(container, "limits").get("memory")
                && *limit >= LEAST_MEMORY_LIMIT
                && setting.exceeds(*limit)
            {
                let message = format!(
                    "{name} leaves no room within the memory limit of {}, so the container is killed once the program \
                     uses it; lower it to about three quarters of the limit, or raise the limit",
                    limit.show("memory")
                );
                findings.add(Code::HeapAboveLimit, place.clone(), message).and(amount_path(at, "limits", "memory"));
            }
        }
    }
}

/// Checks that `-Xms` is not above `-Xmx`, since Java would not start.
fn check_heap_order(texts: &[(Place, String)], findings: &mut Findings) {
    let sizes = |name: &str| -> Vec<(&Place, f64)> {
        let mut sizes = Vec::new();
        for (place, text) in texts {
            let settings = Setting::all_in(text).into_iter().filter(|it| it.name == name && it.wrong_unit().is_none());
            sizes.extend(settings.map(|setting| (place, setting.bytes())));
        }
        sizes
    };
    // With several of either, they may be for different processes.
    if let ([(at, least)], [(other, most)]) = (&sizes("-Xms")[..], &sizes("-Xmx")[..])
        && least > most
    {
        let message = "-Xms is above -Xmx, so Java does not start; lower -Xms, or raise -Xmx";
        findings.add(Code::HeapAboveLimit, (*at).clone(), message).and((*other).clone());
    }
}
