//! Data types that all other modules share.

mod advice;
mod attempt;
mod cause;
mod cluster_identity;
mod command;
mod controller;
mod finding;
mod image_reference;
mod images;
pub mod json;
mod key;
mod kind;
mod labels;
mod private_state;
mod progress;
mod record;
mod release;
mod served;
mod state;
mod template;
pub mod text;
mod time;
mod watch_coverage;

pub use advice::*;
pub use attempt::*;
pub use cause::*;
pub use cluster_identity::{ClusterIdentity, ClusterMatch};
pub use command::{ClusterGuard, CommandTarget, ShellCommand};
pub use controller::*;
pub use finding::*;
pub use image_reference::{ImageReference, is_annotation_match};
pub use images::*;
pub use key::*;
pub use kind::*;
pub use labels::*;
pub use private_state::*;
pub use progress::*;
pub use record::*;
pub use release::*;
pub use served::*;
pub use state::*;
pub use template::*;
pub use time::*;
pub use watch_coverage::{UnobservedResource, WatchOutage};

/// Most Kubernetes names fit in its 24 inline bytes.
pub use compact_str::CompactString;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A hash that is stable across runs and program versions.
pub fn stable_hash(parts: &[&str]) -> u128 {
    use siphasher::sip128::{Hasher128, SipHasher13};
    use std::hash::Hasher;
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write(&[0xff]);
    }
    hasher.finish128().as_u128()
}
