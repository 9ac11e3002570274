//! Progress output of `wait` on standard error.

use crate::model::TimeDelta;
use std::io::{IsTerminal, Write};

/// Rewrites a single line on a terminal; otherwise prints one line per change.
#[derive(Default)]
pub struct ProgressLine {
    last_line: String,
}

impl ProgressLine {
    pub fn show(&mut self, state: &str, elapsed: TimeDelta) {
        let mut stderr = std::io::stderr();
        let line = if stderr.is_terminal() {
            format!("\r\x1b[2K\x1b[?7l{:>6}  {state}\x1b[?7h", elapsed.max(TimeDelta::secs(1)).to_string())
        } else {
            format!("{state}\n")
        };
        if line != self.last_line {
            let _ = stderr.write_all(line.as_bytes());
            self.last_line = line;
        }
    }

    pub fn clear(&self) {
        if self.last_line.starts_with('\r') {
            let _ = std::io::stderr().write_all(b"\r\x1b[2K");
        }
    }
}
