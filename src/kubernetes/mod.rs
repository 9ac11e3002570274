//! Everything that depends on the Kubernetes API or on a controller: the registry of kinds, decoding and redaction.

pub mod decoding;
pub mod redaction;
mod registry;
pub mod related;
mod template_diff;
pub mod workloads;

pub use registry::*;
