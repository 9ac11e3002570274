//! Reads a stream of YAML documents on several cores, because parsing is most of its cost.
//!
//! The text is split where a document or list item appears to start, and each segment is parsed independently. If a
//! segment fails, it and the remaining text are parsed as one stream, so a wrong split only costs time.

mod convert;

use super::documents::Document;
use anyhow::Result;
use convert::{DocumentPart, YamlConverter};
use granit_parser::Parser;
use memchr::memmem;
use std::{
    cell::Cell,
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
    thread,
};

const SEGMENT_BYTES: usize = 256 << 10;
const MAX_SEGMENT_BYTES: usize = 2 << 20;
/// The single decoder thread cannot keep up with more parser threads.
const MAX_THREADS: usize = 4;
/// Prepended to a segment that starts in the middle of a list.
const ITEMS_PREFIX: &[u8] = b"items:\n";

#[derive(Clone, Copy, PartialEq)]
enum SplitPoint {
    Document,
    Item { column: usize },
    EndOfText,
    NotFound,
}

struct Segment {
    /// The synthetic bytes at the start of `text`, which are not from the file.
    prefix: &'static [u8],
    text: Vec<u8>,
    end: SplitPoint,
}

impl Segment {
    /// `None` if the segment cannot be parsed independently.
    fn parse(&self) -> Option<Vec<DocumentPart>> {
        let text = str::from_utf8(&self.text).ok().filter(|_| self.end != SplitPoint::NotFound)?;
        let (mut converter, mut parts) = (YamlConverter::new(Parser::new_from_str(text), 0), Vec::new());
        let mut collect_part = |part| {
            parts.push(part);
            Ok(())
        };
        converter.convert_documents(&mut collect_part).ok().filter(|()| !converter.has_anchors())?;
        if let SplitPoint::Item { column } = self.end {
            // The last document continues in the next segment.
            parts.pop();
            let is_first = parts
                .pop_if(|part| matches!(part, DocumentPart::Member(key, json) if key == "items" && json == "null"));
            let is_in_list = is_first.is_some()
                || (matches!(parts.last()?, DocumentPart::Item(_)) && converter.item_column == column);
            return is_in_list.then_some(parts);
        }
        Some(parts)
    }
}

/// kubectl does not indent a list's items; other tools do.
fn find_last_split_point(text: &[u8]) -> Option<(usize, SplitPoint)> {
    let markers = [
        ("\n---\n", SplitPoint::Document),
        ("\n---\r", SplitPoint::Document),
        ("\n- ", SplitPoint::Item { column: 2 }),
        ("\n  - ", SplitPoint::Item { column: 4 }),
    ];
    let search_start = text.len().checked_sub(SEGMENT_BYTES / 2)?;
    let find_marker =
        |marker: &str| memmem::rfind(&text[search_start..], marker.as_bytes()).map(|index| search_start + index + 1);
    markers.into_iter().find_map(|(marker, split_point)| Some((find_marker(marker)?, split_point)))
}

struct SegmentReader<R> {
    text: R,
    /// The part of the next segment that has been read. `None` when no further split is possible.
    next: Option<Segment>,
}

impl<R: Read> SegmentReader<R> {
    fn next(&mut self) -> io::Result<Option<Segment>> {
        let Some(mut segment) = self.next.take() else { return Ok(None) };
        while segment.end == SplitPoint::NotFound && segment.text.len() < MAX_SEGMENT_BYTES {
            if self.text.by_ref().take(SEGMENT_BYTES as u64).read_to_end(&mut segment.text)? < SEGMENT_BYTES {
                segment.end = SplitPoint::EndOfText;
            } else if let Some((index, split_point)) = find_last_split_point(&segment.text) {
                let prefix = if split_point == SplitPoint::Document { &[] } else { ITEMS_PREFIX };
                self.next = Some(Segment {
                    prefix,
                    text: [prefix, &segment.text[index..]].concat(),
                    end: SplitPoint::NotFound,
                });
                segment.text.truncate(index);
                segment.end = split_point;
            }
        }
        Ok(Some(segment))
    }
}

pub fn read(text: impl Read, document: &mut Document) -> Result<()> {
    let mut segments =
        SegmentReader { text, next: Some(Segment { prefix: &[], text: Vec::new(), end: SplitPoint::NotFound }) };
    let mut emit = |part| match part {
        DocumentPart::Member(key, json) => document.add_member(&key, &json),
        DocumentPart::Item(json) => document.add_item(json),
        DocumentPart::End => document.finish(),
    };
    let (mut workers, mut line_count) = (VecDeque::new(), 0);
    let thread_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let failed_segment = loop {
        while workers.len() < thread_count
            && let Some(segment) = segments.next()?
        {
            workers.push_back(thread::spawn(move || (segment.parse(), segment)));
        }
        match workers.pop_front().map(join_thread) {
            None => return Ok(()),
            Some((None, segment)) => break segment,
            Some((Some(parts), segment)) => {
                line_count += memchr::memchr_iter(b'\n', &segment.text[segment.prefix.len()..]).count();
                parts.into_iter().try_for_each(&mut emit)?;
            }
        }
    };
    let (mut buffered_text, later_segments) =
        (failed_segment.text, workers.into_iter().map(|thread| join_thread(thread).1).chain(segments.next));
    later_segments.for_each(|segment| buffered_text.extend(&segment.text[segment.prefix.len()..]));
    parse_stream(
        buffered_text.chain(segments.text),
        line_count - usize::from(!failed_segment.prefix.is_empty()),
        &mut emit,
    )
}

fn join_thread<T>(thread: thread::JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn parse_stream(text: impl Read, line_offset: usize, emit: &mut dyn FnMut(DocumentPart) -> Result<()>) -> Result<()> {
    let (mut text, failure) = (BufReader::new(text), Cell::new(None));
    let mut lines = || {
        let mut lines = Vec::new();
        text.by_ref().take(1 << 16).read_to_end(&mut lines)?;
        text.read_until(b'\n', &mut lines)?;
        let lines = String::from_utf8(lines).map_err(|_| io::Error::other("it is not text; a dump is YAML or JSON"))?;
        io::Result::Ok(Vec::from_iter(lines.chars()))
    };
    let chunks =
        std::iter::from_fn(|| lines().map_err(|error| failure.set(Some(error))).ok().filter(|lines| !lines.is_empty()));
    let result =
        YamlConverter::new(Parser::new_from_iter(chunks.fuse().flatten()), line_offset).convert_documents(emit);
    failure.take().map_or(result, |error| Err(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_parses_only_if_split_between_items() {
        let parts = |text: &str| {
            Segment { prefix: &[], text: text.into(), end: SplitPoint::Item { column: 2 } }
                .parse()
                .map(|parts| parts.len())
        };
        assert_eq!(parts("kind: List\nitems:\n- a: 1\n"), Some(2));
        assert_eq!(parts("items:\n- a: 1\nkind: List\nitems:\n"), Some(2));
        for text in ["items:\n- a: 1\nrules:\n", "items:\n  - a: 1\n", "items:\n- a: 'open\n", "items:\n- &a 1\n"] {
            assert_eq!(parts(text), None, "{text}");
        }
    }
}
