//! Medians with their spread, and the table that they are printed in.

use std::time::Duration;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn one(sample: f64) -> Self {
        Self(vec![sample])
    }

    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    /// Returns each round's figure divided by that of the baseline in the same round.
    fn ratios(&self, baseline: &Self) -> Self {
        assert_eq!(self.0.len(), baseline.0.len(), "a figure and its baseline must have the same rounds");
        Self(self.0.iter().zip(&baseline.0).map(|(ours, baseline)| ours / baseline).collect())
    }

    /// Returns the median, followed by the least and the greatest sample if they differ.
    fn with_spread(&self, unit: &str) -> String {
        let median = shown(self.median());
        let least = shown(self.percentile(0));
        let greatest = shown(self.percentile(100));
        if least == greatest { format!("{median}{unit}") } else { format!("{median}{unit} ({least}–{greatest})") }
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// The figure only explains another.
    None,
}

impl Target {
    /// A target counts as met only if every round has met it.
    fn cells(self, samples: &Samples, unit: &str) -> String {
        let (words, bound, is_met) = match self {
            Self::AtMost(bound) => ("at most", bound, samples.percentile(100) <= bound),
            Self::AtLeast(bound) => ("at least", bound, samples.percentile(0) >= bound),
            Self::None => return "|".to_owned(),
        };
        format!("{words} {bound}{unit} | {}", if is_met { "met" } else { "**missed**" })
    }
}

fn shown(value: f64) -> String {
    let decimals = match value {
        100.0.. | 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn heading() {
    println!("| Work | Stackgate | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|");
}

fn compared(work: &str, unit: &str, ours: &Samples, baseline: &Samples, ratios: &Samples, target: Target) {
    let ours = shown(ours.median());
    let baseline = shown(baseline.median());
    println!(
        "| {work} | {ours} {unit} | {baseline} {unit} | {} | {} |",
        ratios.with_spread("×"),
        target.cells(ratios, "×")
    );
}

/// Prints a figure whose target is a multiple of its baseline.
pub fn relative(work: &str, unit: &str, ours: &Samples, baseline: &Samples, target: Target) {
    compared(work, unit, ours, baseline, &ours.ratios(baseline), target);
}

/// Prints how many times faster Stackgate was than a peer.
pub fn speedup(work: &str, unit: &str, ours: &Samples, peer: &Samples, target: Target) {
    compared(&format!("{work}: times faster"), unit, ours, peer, &peer.ratios(ours), target);
}

pub fn absolute(work: &str, unit: &str, ours: &Samples, most: f64) {
    let unit = format!(" {unit}");
    println!("| {work} | {} | | | {} |", ours.with_spread(&unit), Target::AtMost(most).cells(ours, &unit));
}
