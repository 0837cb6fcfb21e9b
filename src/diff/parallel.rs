//! Spreading work for many objects over the cores.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::progress::Progress;

/// Fewer items are not worth a thread of their own.
const SMALLEST_SHARE: usize = 64;

/// Calls `work` for each item, and returns the results in the items' order. A terminal shows `title` with the count.
pub fn map<T: Sync, R: Send>(title: &str, items: &[T], work: &(dyn Fn(&T) -> R + Sync)) -> Vec<R> {
    let progress = Progress::start();
    let done = AtomicUsize::new(0);
    let work_and_count = |item| {
        progress.show(format_args!("{title}: {} of {}", done.fetch_add(1, Ordering::Relaxed), items.len()));
        work(item)
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = items.len().div_ceil(threads).max(SMALLEST_SHARE);
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for chunk in items.chunks(share) {
            workers.push(scope.spawn(|| chunk.iter().map(&work_and_count).collect::<Vec<R>>()));
        }
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
