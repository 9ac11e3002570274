//! Finds the objects in a file's documents: single ones, lists and watch events.

use super::{json, kubectl_filter::KubectlOutputFilter, yaml};
use crate::{
    kubernetes::decoding::peek_fields,
    model::{CompactString, Kind},
    source::{
        file::SNIFF_BYTES,
        unpack::{TextReader, peek_prefix},
    },
};
use anyhow::{Result, anyhow, bail};
use std::{cell::Cell, collections::BTreeMap, sync::mpsc::SyncSender};

pub const NOT_AN_OBJECT: &str = "it holds something that is not a Kubernetes object";
const BATCH_BYTES: usize = 256 << 10;

pub enum DumpEntry {
    Object {
        kind: Kind,
        json: String,
        occurrence: Occurrence,
    },
    /// A list that names its kind, which may be empty.
    List(Kind),
    /// A kind such as another project's Rollout or StatefulSet. It is reported so that it is not assumed healthy.
    UnsupportedKind(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occurrence {
    Present,
    /// A top-level object in the file with this index, as `kubectl get --watch` prints it.
    Standalone(usize),
    Deleted,
}

#[derive(Clone, Copy, Default)]
pub struct ObjectCounts {
    /// Objects and lists of any kind.
    pub total: usize,
    pub supported: usize,
}

#[derive(Debug)]
pub struct MultilineRecordingError;

impl std::fmt::Display for MultilineRecordingError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a recording must have one event on each line; restore that with: jq -c")
    }
}

pub struct DocumentReader {
    sender: SyncSender<Vec<DumpEntry>>,
    batch: Vec<DumpEntry>,
    batch_bytes: usize,
    file_count: usize,
    pub counts: ObjectCounts,
}

impl DocumentReader {
    pub fn new(sender: SyncSender<Vec<DumpEntry>>) -> Self {
        Self { sender, batch: Vec::new(), batch_bytes: 0, file_count: 0, counts: ObjectCounts::default() }
    }

    /// `implied_kind` is used for items of a top-level array that have no `kind`.
    pub fn read(&mut self, text: TextReader, implied_kind: Option<Kind>) -> Result<()> {
        self.file_count += 1;
        let pending_bytes = Cell::new(0);
        let (prefix, text) = peek_prefix(KubectlOutputFilter::new(text, &pending_bytes), SNIFF_BYTES)?;
        let mut document =
            Document { reader: self, pending_bytes: &pending_bytes, implied_kind, parts: DocumentParts::default() };
        match prefix.trim_ascii_start().first() {
            Some(b'{' | b'[') => json::read(text, &mut document),
            _ => yaml::read(text, &mut document),
        }
    }

    pub fn finish(self) {
        let _ = self.sender.send(self.batch);
    }

    fn send(&mut self, entry: DumpEntry) -> Result<()> {
        self.batch_bytes +=
            size_of::<DumpEntry>() + if let DumpEntry::Object { json, .. } = &entry { json.len() } else { 0 };
        self.batch.push(entry);
        if self.batch_bytes > BATCH_BYTES {
            self.batch_bytes = 0;
            self.sender.send(std::mem::take(&mut self.batch)).map_err(|_| anyhow!("the decoder has stopped"))?;
        }
        Ok(())
    }

    fn add_object(&mut self, (api_version, name): &TypeMeta, json: String, occurrence: Occurrence) -> Result<()> {
        self.counts.total += 1;
        match resolve_kind(api_version, name) {
            Some(kind) => {
                self.counts.supported += 1;
                self.send(DumpEntry::Object { kind, json, occurrence })
            }
            None if Kind::from_user_input(name.trim()).is_some()
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
            {
                self.send(DumpEntry::UnsupportedKind(format!("{name:?} of {api_version:?}")))
            }
            None => Ok(()),
        }
    }
}

/// An `apiVersion` and a `kind`.
type TypeMeta = (CompactString, CompactString);

fn resolve_kind(api_version: &str, kind: &str) -> Option<Kind> {
    // The same Events are served by two API groups.
    let api_version = if api_version.starts_with("events.k8s.io/") { "v1" } else { api_version };
    Kind::find_decodable(api_version, kind)
}

fn peek_type_meta(json: &str) -> Result<Option<TypeMeta>> {
    let [api_version, kind] = peek_fields(json, [&["apiVersion"], &["kind"]]).map_err(|_| anyhow!(NOT_AN_OBJECT))?;
    Ok(kind.map(|kind| (api_version.unwrap_or_default(), kind)))
}

/// The document that is being read.
pub struct Document<'a> {
    reader: &'a mut DocumentReader,
    pending_bytes: &'a Cell<u64>,
    implied_kind: Option<Kind>,
    parts: DocumentParts,
}

#[derive(Default)]
struct DocumentParts {
    /// The JSON of every top-level member except `items`.
    members: BTreeMap<CompactString, String>,
    first_key: Option<CompactString>,
    /// Items without a `kind`, buffered until the list's `kind` is read: YAML has `items` before `kind`.
    untyped_items: Vec<String>,
}

impl DocumentParts {
    fn get_json(&self, key: &str) -> Option<&str> {
        self.members.get(key).map(String::as_str)
    }

    fn get_string(&self, key: &str) -> Option<CompactString> {
        serde_json::from_str(self.get_json(key)?).ok()
    }

    /// Returns the item type of a typed list, such as `Pod` for `PodList`.
    fn get_item_type(&self) -> Option<TypeMeta> {
        Some((
            self.get_string("apiVersion")?,
            self.get_string("kind")?.strip_suffix("List").filter(|kind| !kind.is_empty())?.into(),
        ))
    }
}

impl Document<'_> {
    pub fn add_member(&mut self, key: &str, json: &str) -> Result<()> {
        // Concatenated YAML outputs parse as one mapping, so a repeated first key starts a new document.
        if self.parts.first_key.as_deref() == Some(key) {
            self.finish()?;
        }
        self.parts.first_key.get_or_insert_with(|| key.into());
        self.parts.members.extend((json != "null").then(|| (key.into(), json.into())));
        Ok(())
    }

    pub fn add_item(&mut self, json: String) -> Result<()> {
        self.pending_bytes.set(0);
        match peek_type_meta(&json)?.or_else(|| self.parts.get_item_type()) {
            Some(type_meta) => self.reader.add_object(&type_meta, json, Occurrence::Present),
            None => {
                self.parts.untyped_items.push(json);
                Ok(())
            }
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.pending_bytes.set(0);
        let (parts, reader) = (std::mem::take(&mut self.parts), &mut *self.reader);
        let implied_kind = self
            .implied_kind
            .filter(|_| parts.members.is_empty())
            .map(|kind| (kind.api_version(), kind.api.kind.into()));
        if let Some(type_meta) = parts.get_item_type().or(implied_kind) {
            reader.counts.total += 1;
            resolve_kind(&type_meta.0, &type_meta.1).map_or(Ok(()), |kind| reader.send(DumpEntry::List(kind)))?;
            return parts
                .untyped_items
                .into_iter()
                .try_for_each(|json| reader.add_object(&type_meta, json, Occurrence::Present));
        }
        match (parts.get_string("kind"), parts.get_string("type").zip(parts.get_json("object"))) {
            (Some(kind), _) => {
                let members =
                    parts.members.iter().map(|(key, value)| format!("{}:{value}", crate::model::json::to_line(key)));
                let json = format!("{{{}}}", Vec::from_iter(members).join(","));
                reader.add_object(
                    &(parts.get_string("apiVersion").unwrap_or_default(), kind),
                    json,
                    Occurrence::Standalone(reader.file_count),
                )
            }
            (None, Some(_)) if parts.get_json("time").is_some() => bail!(MultilineRecordingError),
            (None, Some((event, object))) => match (event.as_str(), peek_type_meta(object)?) {
                ("ADDED" | "MODIFIED", Some(type_meta)) => {
                    reader.add_object(&type_meta, object.into(), Occurrence::Present)
                }
                ("DELETED", Some(type_meta)) => reader.add_object(&type_meta, object.into(), Occurrence::Deleted),
                _ => Ok(()),
            },
            (None, None) => Ok(()),
        }
    }
}
