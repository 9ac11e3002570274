//! Reads dumps: objects as kubectl and support tools save them. Objects are streamed, never all loaded at once.
//!
//! The calling thread extracts each object's JSON from the files, and a second thread decodes and emits it.

mod contents;
mod documents;
mod files;
mod json;
mod kubectl_filter;
mod yaml;

pub use contents::DumpContents;

use super::{
    Observation,
    unpack::{ByteCounter, FileContent},
};
use crate::kubernetes::redaction::RedactionPolicy;
use anyhow::{Context, Result};
use documents::DocumentReader;
use files::FileWalker;
use std::{
    path::{Path, PathBuf},
    rc::Rc,
    sync::mpsc,
};

pub struct Dump {
    name: String,
    meter: Rc<ByteCounter>,
    origin: DumpOrigin,
}

enum DumpOrigin {
    Directory(PathBuf),
    File { content: FileContent<'static>, disk_path: Option<PathBuf> },
}

impl Dump {
    pub(super) fn from_directory(directory: &Path, name: &str) -> Self {
        Self { name: name.into(), meter: ByteCounter::new(None), origin: DumpOrigin::Directory(directory.into()) }
    }

    pub(super) fn from_file(
        content: FileContent<'static>,
        disk_path: Option<&Path>,
        name: &str,
        meter: Rc<ByteCounter>,
    ) -> Self {
        Self { name: name.into(), meter, origin: DumpOrigin::File { content, disk_path: disk_path.map(Into::into) } }
    }

    /// Calls `on_observation` with each object, then with the final status of each cluster-wide watch.
    pub fn read(
        self,
        policy: &RedactionPolicy,
        mut on_observation: impl FnMut(Observation) + Send,
    ) -> Result<DumpContents> {
        let (Self { name, meter, origin }, (sender, batches)) = (self, mpsc::sync_channel(2));
        let read = std::thread::scope(|scope| {
            let decoder = scope.spawn(|| {
                policy.activate();
                let mut contents = DumpContents::default();
                for entry in batches.into_iter().flatten() {
                    contents.process_entry(entry)?.into_iter().for_each(&mut on_observation);
                }
                anyhow::Ok(contents)
            });
            let mut files = FileWalker::new(DocumentReader::new(sender), meter);
            let read = match origin {
                DumpOrigin::Directory(directory) => files.read_directory(&directory),
                DumpOrigin::File { content: FileContent::Text(text), .. } => files.documents.read(text, None),
                DumpOrigin::File { content, disk_path } => {
                    files.read_content(content, Path::new(""), disk_path.as_deref())
                }
            };
            let skipped_files_warning = files.finish();
            // A decoder error takes precedence, because it also makes the reader fail.
            let contents = decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            read.and_then(|()| contents.finish(skipped_files_warning))
        });
        let contents = read.with_context(|| format!("cannot read {name}"))?;
        contents.iter_list_statuses().for_each(on_observation);
        Ok(contents)
    }
}
