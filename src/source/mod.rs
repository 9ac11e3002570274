//! Where observations come from: supervised watches, recordings and dumps.

mod batch;
mod bypass;
mod clock;
pub mod cluster;
mod credentials;
mod dump;
mod feed;
mod file;
mod history;
mod identity;
mod merge;
mod merge_releases;
mod protobuf;
mod raw;
mod recording;
mod request_monitor;
mod unpack;
mod watch;

pub use batch::{cancel_batch_sleep, sleep_during_batch};
pub use clock::{ServerClock, parse_retry_after};
pub use dump::Dump;
pub use feed::WatchFeed;
pub use file::InputFile;
pub use history::{HistoryReader, SourcedRecord};

pub use merge::merge_histories;
pub use recording::{Recorder, Recording};
pub use unpack::open_text;
pub use watch::BACKOFF;

use crate::{
    kubernetes::decoding::{DecodedObject, Framing, peek_fields},
    model::{CompactString, Kind, ObjectRef, Time, is_default, text::to_printable},
};
use serde_json::value::RawValue;

/// One watch: a kind in one namespace, or in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Watch {
    pub kind: Kind,
    pub namespace: Option<CompactString>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum WatchStatus {
    /// A list has started. It may restart before it completes.
    Listing,
    /// The list is complete. Any cached object that it did not contain has been deleted.
    Listed,
    Stale {
        since: Time,
        #[serde(rename = "why")]
        reason: String,
        /// The HTTP status, if the server responded.
        #[serde(default, skip_serializing_if = "is_default")]
        status: Option<u16>,
    },
    /// The watch resumed from its last `resourceVersion`, so no events were lost.
    Resumed,
    /// The CRD is not installed.
    Absent,
    Forbidden,
}

pub enum Observation {
    Applied(DecodedObject),
    Deleted(DecodedObject),
    /// The object could not be decoded. Its last known state is kept.
    Unreadable {
        namespace: CompactString,
        id: ObjectRef,
        deleted: bool,
    },
    Watch(Watch, WatchStatus),
    /// The watch has delivered every event from before the confirmation request.
    Confirmed(Watch),
    /// Only time has passed.
    Tick,
}

impl Watch {
    /// Every namespaced kind in each of `namespaces`, or across the cluster if there are none.
    pub fn for_namespaces(namespaces: &[CompactString]) -> Vec<Watch> {
        let scopes: Vec<_> =
            if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        scopes
            .iter()
            .flat_map(|namespace| Kind::iter_watched().map(|kind| Watch { kind, namespace: namespace.clone() }))
            .collect()
    }

    /// Like `for_namespaces`, plus the cluster-scoped kinds. If `namespaces` is set, the permission for those is
    /// usually missing, so they are watched only if `config` needs the labels of Namespaces.
    pub fn for_config(namespaces: &[CompactString], config: &crate::config::Config) -> Vec<Watch> {
        let kinds = Kind::get_cluster_scoped().filter(|_| namespaces.is_empty() || config.has_carried_labels());
        Self::for_namespaces(namespaces).into_iter().chain(kinds.map(|kind| Watch { kind, namespace: None })).collect()
    }
}

impl std::fmt::Display for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.kind.api.plural)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

impl Observation {
    /// Returns a warning that names the field that was dropped during decoding, if any.
    pub fn describe_invalid_field(&self) -> Option<String> {
        let Self::Applied(object) = self else { return None };
        let (field, (namespace, name)) = (object.invalid_field.as_ref()?, object.get_namespace_and_name());
        Some(format!(
            "{} has a value in {field} that cannot be read, so that field is ignored",
            object.kind.to_object_ref(name.clone()).to_workload_key(namespace)
        ))
    }

    fn from_json(kind: Kind, json: &str, deleted: bool) -> Self {
        match DecodedObject::from_json(kind, json) {
            Ok(object) if deleted => Self::Deleted(object),
            Ok(object) => Self::Applied(object),
            Err(_) => Self::from_unreadable_json(kind, json, deleted),
        }
    }

    /// Decodes the object in a watch event. Fails if `line` is not JSON.
    fn from_event(kind: Kind, line: &str, deleted: bool) -> serde_json::Result<Self> {
        #[derive(serde::Deserialize)]
        struct WatchEventLine<'a> {
            #[serde(borrow)]
            object: &'a RawValue,
        }
        match DecodedObject::from_framed(kind, line, Framing::WatchEvent) {
            Ok(object) if deleted => Ok(Self::Deleted(object)),
            Ok(object) => Ok(Self::Applied(object)),
            Err(_) => serde_json::from_str(line)
                .map(|WatchEventLine { object }| Self::from_unreadable_json(kind, object.get(), deleted)),
        }
    }

    fn from_unreadable_json(kind: Kind, json: &str, deleted: bool) -> Self {
        let [namespace, name] = peek_fields(json, [&["metadata", "namespace"], &["metadata", "name"]])
            .unwrap_or_default()
            .map(|part| CompactString::from(to_printable(&part.unwrap_or_default())));
        Self::Unreadable { namespace, id: kind.to_object_ref(name), deleted }
    }
}
