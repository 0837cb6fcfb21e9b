//! A release build on the real control plane, each figure beside its baseline. `docs/performance.md` has the method.
//!
//! Arguments choose among the [`PARTS`]. `ROUNDS` sets how often each measurement is repeated.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a measurement fails")]
#![allow(clippy::cast_precision_loss, reason = "figures are printed to three digits")]

mod admission;
mod bare;
mod diff;
mod do_nothing;
mod figures;
mod fleet;
mod helm;
mod load;
mod pods;
mod resources;
mod rollout;
mod scale;
mod timeline;

use stackgate_harness::Setup;

/// A part takes the number of rounds, and prints its rows of the table.
type Part = fn(usize);

const PARTS: [(&str, Part); 7] = [
    ("admission", admission::run),
    ("helm", helm::run),
    ("scale", scale::run_many),
    ("large", scale::run_most),
    ("pods", pods::run),
    ("resources", resources::run),
    ("rollout", rollout::run),
];

fn setup() -> Setup {
    Setup::new(env!("CARGO_BIN_EXE_stackgate")).without_controllers().without_audit()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [command, address, folder, patch] = &arguments[..]
        && command == do_nothing::COMMAND
    {
        return do_nothing::serve(address, folder.as_ref(), patch);
    }
    let rounds = std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().expect("ROUNDS is a number"));
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = arguments.iter().find(|argument| !names.contains(&argument.as_str())) {
        eprintln!("there is no part {unknown:?}; there are {}", names.join(", "));
        std::process::exit(2);
    }
    figures::heading();
    for (name, run) in PARTS {
        if arguments.is_empty() || arguments.iter().any(|chosen| chosen == name) {
            run(rounds);
        }
    }
}
