//! A release build on the real control plane, each figure beside its baseline. `docs/performance.md` has the method.
//!
//! Arguments choose among the parts `admission`, `scale`, `diff`, `pods`, `resources` and `rollout`. `ROUNDS` sets how often
//! each is repeated.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a measurement fails")]
#![allow(clippy::cast_precision_loss, reason = "figures are printed to three digits")]

mod admission;
mod diff;
mod do_nothing;
mod figures;
mod load;
mod pods;
mod resources;
mod rollout;
mod scale;

use stackgate_harness::Setup;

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
    let parts = [
        ("admission", admission::run as fn(usize)),
        ("scale", scale::run),
        ("diff", diff::run),
        ("pods", pods::run),
        ("resources", resources::run),
        ("rollout", rollout::run),
    ];
    if let Some(unknown) = arguments.iter().find(|argument| parts.iter().all(|(name, _)| name != argument)) {
        eprintln!("there is no part {unknown:?}; there are admission, scale, diff, pods, resources and rollout");
        std::process::exit(2);
    }
    figures::heading();
    for (_, run) in
        parts.iter().filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|chosen| chosen == name))
    {
        run(rounds);
    }
}
