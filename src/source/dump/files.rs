//! Walks directories and archives, and skips files that contain no Kubernetes objects.

use super::documents::DocumentReader;
use crate::{
    model::{
        Kind,
        text::{self, format_count},
    },
    source::{
        file::SNIFF_BYTES,
        unpack::{ByteCounter, ByteReader, FileContent, TextReader, detect_content, peek_prefix},
    },
};
use anyhow::{Context, Result, bail};
use std::{
    fs::File,
    io::{self, BufReader, Cursor, Read, Seek},
    path::{Component, Path},
    rc::Rc,
};

const MAX_ARCHIVE_DEPTH: usize = 3;
/// A zip file's index is at its end, so one that is not on disk is buffered in memory.
const MAX_BUFFERED_ZIP_BYTES: u64 = 256 << 20;

pub struct FileWalker {
    pub documents: DocumentReader,
    meter: Rc<ByteCounter>,
    archive_depth: usize,
    skipped_count: usize,
    /// The name of one skipped file that is not a log.
    skipped_example: Option<String>,
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn contains_text(text: &[u8], needle: &str) -> bool {
    memchr::memmem::find(text, needle.as_bytes()).is_some()
}

fn mentions_watched_kind(prefix: &[u8]) -> bool {
    let is_mentioned = |kind: Kind| {
        ["kind: ", "\"kind\": \"", "\"kind\":\""]
            .iter()
            .any(|key| contains_text(prefix, &format!("{key}{}", kind.api.kind)))
    };
    contains_text(prefix, "resourceVersion") && Kind::iter_watched().any(is_mentioned)
}

impl FileWalker {
    pub fn new(documents: DocumentReader, meter: Rc<ByteCounter>) -> Self {
        Self { documents, meter, archive_depth: 0, skipped_count: 0, skipped_example: None }
    }

    /// Returns a warning if any files were skipped.
    pub fn finish(self) -> Option<String> {
        self.documents.finish();
        let skipped_example =
            self.skipped_example.map(|name| format!(", such as {}", text::to_printable(&name))).unwrap_or_default();
        (self.skipped_count > 0).then(|| {
            format!("skipped {} without Kubernetes objects{skipped_example}", format_count(self.skipped_count, "file"))
        })
    }

    pub fn read_directory(&mut self, directory: &Path) -> Result<()> {
        let entries = walkdir::WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
            // Support bundles link to logs that were never collected.
            if entry
                .as_ref()
                .is_err_and(|error| error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound))
            {
                self.skipped_count += 1;
                continue;
            }
            let entry = entry?;
            if entry.file_type().is_file() {
                let (path, name) = (entry.path(), entry.path().strip_prefix(directory)?);
                let file = File::open(path).with_context(|| name.display().to_string())?;
                self.read_file(Box::new(self.meter.stored(file)), name, Some(path))?;
            }
        }
        Ok(())
    }

    fn read_file(&mut self, bytes: ByteReader, name: &Path, disk_path: Option<&Path>) -> Result<()> {
        if name.components().any(|component| matches!(component, Component::Normal(component) if is_hidden(component)))
        {
            return Ok(());
        }
        // A log may quote objects, which are not the cluster's state.
        if name.ends_with("logs.txt") || name.to_string_lossy().split('.').skip(1).any(|extension| extension == "log") {
            self.skipped_count += 1;
            return Ok(());
        }
        let result = detect_content(bytes, &self.meter)
            .map_err(Into::into)
            .and_then(|content| self.read_content(content, name, disk_path));
        result.with_context(|| text::to_printable(&name.to_string_lossy()).into_owned())
    }

    pub fn read_content(&mut self, content: FileContent, name: &Path, disk_path: Option<&Path>) -> Result<()> {
        if self.archive_depth > MAX_ARCHIVE_DEPTH {
            bail!("it is inside more than {MAX_ARCHIVE_DEPTH} archives; unpack the outer ones");
        }
        self.archive_depth += 1;
        match (content, disk_path) {
            (FileContent::Text(text), _) => self.read_text(text, name)?,
            (FileContent::Tar(bytes), _) => self.read_tar(bytes)?,
            (FileContent::Zip(_), Some(path)) => self.read_zip(BufReader::new(self.meter.stored(File::open(path)?)))?,
            (FileContent::Zip(bytes), None) => {
                let mut buffer = Vec::new();
                if bytes.take(MAX_BUFFERED_ZIP_BYTES).read_to_end(&mut buffer)? as u64 == MAX_BUFFERED_ZIP_BYTES {
                    bail!("a zip file in a pipe or an archive must be under 256 MiB; save it to disk");
                }
                self.read_zip(Cursor::new(buffer))?;
            }
        }
        self.archive_depth -= 1;
        Ok(())
    }

    fn read_tar(&mut self, bytes: ByteReader) -> Result<()> {
        let mut archive = tar::Archive::new(bytes);
        for entry in archive.entries()? {
            let entry = entry.context("the archive is damaged or truncated")?;
            if entry.header().entry_type().is_file() {
                let name = entry.path()?.into_owned();
                self.read_file(Box::new(entry), &name, None)?;
            }
        }
        // Read to the end, where the compression format's checksum is verified.
        Ok(io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)?)
    }

    fn read_zip(&mut self, bytes: impl Read + Seek) -> Result<()> {
        let mut archive = zip::ZipArchive::new(bytes).context("the archive is damaged or truncated")?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            if entry.is_file() {
                let name = entry.mangled_name()?;
                self.read_file(self.meter.unpacked(entry), &name, None)?;
            }
        }
        Ok(())
    }

    fn read_text(&mut self, text: TextReader, name: &Path) -> Result<()> {
        let ((prefix, text), previous_counts) = (peek_prefix(text, SNIFF_BYTES)?, self.documents.counts);
        // Older support bundles omit `kind`, but name each directory after the kind's plural.
        let directory = name.parent().and_then(Path::file_name).unwrap_or_default();
        let implied_kind = Kind::iter_watched().find(|kind| directory == kind.api.plural);
        let is_candidate = ["apiVersion", "metadata"].iter().any(|needle| contains_text(&prefix, needle));
        let result = if is_candidate { self.documents.read(Box::new(text), implied_kind) } else { Ok(()) };
        // A parse error in a file with supported objects is fatal, because partial data would give wrong findings.
        let has_supported_objects =
            || self.documents.counts.supported > previous_counts.supported || mentions_watched_kind(&prefix);
        match result {
            Err(error) if has_supported_objects() && !error.is::<super::documents::MultilineRecordingError>() => {
                return Err(error);
            }
            Ok(()) if self.documents.counts.total > previous_counts.total => {}
            _ => {
                self.skipped_count += 1;
                self.skipped_example.get_or_insert_with(|| name.display().to_string());
            }
        }
        Ok(())
    }
}
