//! Names for objects and workloads.

use super::{CompactString, Controller, ControllerInfo, Kind, text::quote};
use serde::{Deserialize, Serialize};
use std::fmt;

/// An object within a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub kind: Kind,
    pub name: CompactString,
}

impl ObjectRef {
    /// `kind/name`, safe to paste into a shell.
    pub fn to_shell_argument(&self) -> String {
        quote(&format!("{}/{}", self.kind.api.kind.to_lowercase(), self.name))
    }

    pub fn to_workload_key(&self, namespace: &str) -> WorkloadKey {
        WorkloadKey { namespace: namespace.into(), workload: self.clone() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The key of a workload's history. It outlives the object; the UID distinguishes a new object of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadKey {
    pub namespace: CompactString,
    pub workload: ObjectRef,
}

impl WorkloadKey {
    pub fn controller(&self) -> Controller {
        self.workload.kind.controller().unwrap_or(Controller(const { &ControllerInfo::new("none", "no controller") }))
    }
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.workload.kind, self.namespace, self.workload.name)
    }
}
