//! Opens the `--from` path, and detects whether it is a recording, a dump or exported records.

use super::{
    Dump, HistoryReader, Recording,
    unpack::{ByteCounter, FileContent, MAX_OBJECT_BYTES, TextReader, detect_content},
};
use crate::kubernetes::decoding::peek_fields;
use anyhow::{Context, Result, bail};
use std::{
    fs::File,
    io::{self, BufRead, Cursor, Read},
    path::Path,
};

pub const SNIFF_BYTES: u64 = 32 << 10;

pub enum InputFile {
    Recording(Recording),
    Dump(Dump),
    History(HistoryReader),
}

impl InputFile {
    /// `-` is standard input. A directory or an archive is read as a dump of the files in it.
    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let open = || match path {
            _ if path == Path::new("-") => Self::read(io::stdin(), &name),
            _ if path.is_dir() => Ok(Self::Dump(Dump::from_directory(path, &name))),
            _ => Self::detect_format(File::open(path)?, &name, Some(path).filter(|path| path.is_file())),
        };
        open().with_context(|| format!("cannot read {name}"))
    }

    pub fn read(bytes: impl Read + 'static, name: &str) -> Result<Self> {
        Self::detect_format(bytes, name, None)
    }

    fn detect_format(bytes: impl Read + 'static, name: &str, disk_path: Option<&Path>) -> Result<Self> {
        let meter = ByteCounter::new(disk_path.and_then(|path| Some(path.metadata().ok()?.len())));
        let (mut text, mut prefix) = match detect_content(Box::new(meter.stored(bytes)), &meter)? {
            FileContent::Text(text) => (text, Vec::new()),
            archive => return Ok(Self::Dump(Dump::from_file(archive, disk_path, name, meter))),
        };
        while prefix.trim_ascii().is_empty() {
            if text.by_ref().take(MAX_OBJECT_BYTES).read_until(b'\n', &mut prefix)? == 0
                || (prefix.len() as u64 > MAX_OBJECT_BYTES && prefix.trim_ascii().is_empty())
            {
                bail!("it is empty");
            }
        }
        let first_line = String::from_utf8_lossy(&prefix);
        let is_recording =
            peek_fields(&first_line, [&["time"], &["type"]]).is_ok_and(|values| values.iter().all(Option::is_some));
        let header = is_recording.then(|| first_line.into_owned());
        text.by_ref().take(SNIFF_BYTES).read_to_end(&mut prefix)?;
        let is_history = HistoryReader::matches_prefix(&prefix[..prefix.len().min(SNIFF_BYTES as usize)]);
        let text: TextReader = Box::new(Cursor::new(prefix).chain(text));
        Ok(match header {
            _ if is_history => Self::History(HistoryReader::new(text)),
            Some(header) => Self::Recording(Recording::new(text, &header, name)),
            None => Self::Dump(Dump::from_file(FileContent::Text(text), None, name, meter)),
        })
    }
}

/// Describes `error` without quoting the offending value, as serde's own message does.
pub fn describe_json_error(error: &serde_json::Error) -> &'static str {
    match error.classify() {
        serde_json::error::Category::Eof => "is truncated",
        serde_json::error::Category::Data => "has a field of the wrong type",
        _ => "is not valid JSON",
    }
}
