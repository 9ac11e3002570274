//! Removes what is neither YAML nor JSON from kubectl's output: `cluster-info dump` logs and diagnostic lines.

use crate::source::unpack::{MAX_OBJECT_BYTES, TextReader};
use std::{
    cell::Cell,
    io::{self, BufRead, Read},
};

const SEGMENT_BYTES: u64 = 1 << 16;
const LOG_START_MARKER: &[u8] = b"==== START logs for ";
const DIAGNOSTIC_PREFIXES: [&[u8]; 3] = [b"Cluster info dumped to ", b"No resources found", b"Warning: "];

/// Removed lines keep their newlines, so that line numbers in errors stay correct.
pub struct KubectlOutputFilter<'a> {
    text: TextReader<'a>,
    /// The number of bytes read of the current object.
    pending_bytes: &'a Cell<u64>,
    segment: io::Cursor<Vec<u8>>,
    is_mid_line: bool,
    /// The end marker of the log being skipped. A log may lack its final newline or contain another log's marker.
    log_end_marker: Option<Vec<u8>>,
}

impl<'a> KubectlOutputFilter<'a> {
    pub fn new(text: TextReader<'a>, pending_bytes: &'a Cell<u64>) -> Self {
        Self { text, pending_bytes, segment: Default::default(), is_mid_line: false, log_end_marker: None }
    }

    fn refill(&mut self) -> io::Result<()> {
        self.segment.set_position(0);
        let segment = self.segment.get_mut();
        segment.clear();
        while segment.len() < SEGMENT_BYTES as usize {
            let (start, max_bytes) =
                (segment.len(), if self.log_end_marker.is_some() { MAX_OBJECT_BYTES } else { SEGMENT_BYTES });
            if self.text.by_ref().take(max_bytes).read_until(b'\n', segment)? == 0 {
                return match self.log_end_marker {
                    Some(_) => Err(io::Error::other("it is truncated in a pod's log; save the dump again")),
                    None => Ok(()),
                };
            }
            let (line, has_newline) = (&segment[start..], segment.ends_with(b"\n"));
            let is_line_start = !std::mem::replace(&mut self.is_mid_line, !has_newline);
            if self.log_end_marker.is_some() {
                self.log_end_marker.take_if(|marker| line.trim_ascii_end().ends_with(marker));
            } else if let Some(container) = line.strip_prefix(LOG_START_MARKER).filter(|_| is_line_start) {
                self.log_end_marker = Some([b"==== END logs for ", container.trim_ascii_end()].concat());
            } else if !(is_line_start && DIAGNOSTIC_PREFIXES.iter().any(|prefix| line.starts_with(prefix))) {
                self.pending_bytes.update(|pending_bytes| pending_bytes + line.len() as u64);
                continue;
            }
            segment.truncate(start);
            segment.extend(has_newline.then_some(b'\n'));
        }
        match self.pending_bytes.get() > MAX_OBJECT_BYTES {
            true => Err(io::Error::other("it holds an object that is larger than the limit of 16 MiB")),
            false => Ok(()),
        }
    }
}

impl Read for KubectlOutputFilter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.segment.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.segment.read(buffer)
    }
}
