//! A line on a terminal that says how far long work has got.

use std::fmt::Arguments;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The progress line first appears after this long, so that quick work shows none.
const FIRST: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

/// The line is erased when this is dropped.
pub struct Progress {
    is_terminal: bool,
    state: Mutex<State>,
}

struct State {
    next_frame: Instant,
    is_shown: bool,
}

impl Progress {
    pub fn start() -> Self {
        let state = State { next_frame: Instant::now() + FIRST, is_shown: false };
        Self { is_terminal: io::stderr().is_terminal(), state: Mutex::new(state) }
    }

    pub fn show(&self, line: Arguments<'_>) {
        if !self.is_terminal {
            return;
        }
        let mut state = self.state.lock();
        if Instant::now() >= state.next_frame {
            *state = State { next_frame: Instant::now() + FRAME, is_shown: true };
            let _ = write!(io::stderr(), "{ERASE_LINE}{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.state.get_mut().is_shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
