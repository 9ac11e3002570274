//! Parts of a spec that several controllers share.

use super::{
    Hold,
    builtin::{DAEMON_SET, DEPLOYMENT},
};
use crate::{
    kubernetes::decoding::{IntOrString, wire},
    model::{CompactString, HoldKind, Kind, ObjectRef},
};

wire! {
    /// `spec.strategy` or `spec.updateStrategy`.
    Strategy {
        #[serde(rename = "type")]
        name: CompactString,
        rolling_update: Option<RollingUpdate>,
        /// The location of `partition` in KubeBlocks 0.9.
        partition: Option<IntOrString>,
    }
    RollingUpdate {
        partition: Option<IntOrString>,
        replicas: Option<IntOrString>,
    }
    /// `spec.targetRef` or `spec.workloadRef`.
    Reference {
        api_version: Option<CompactString>,
        kind: CompactString,
        name: CompactString,
        scale_down: CompactString,
    }
}

impl Strategy {
    pub fn name(&self) -> &'static str {
        match self.name.as_str() {
            "Recreate" => "recreate",
            "OnDelete" => "on-delete",
            _ => "rolling",
        }
    }

    pub fn partition(&self) -> Option<&IntOrString> {
        self.rolling_update.as_ref().and_then(|rolling| rolling.partition.as_ref()).or(self.partition.as_ref())
    }

    pub fn is_recreate(&self) -> bool {
        self.name == "Recreate"
    }

    pub fn get_on_delete_hold(&self) -> Option<Hold> {
        (self.name == "OnDelete")
            .then(|| HoldKind::ByDesign.to_hold("OnDelete: pods are updated only when someone deletes them", None))
    }
}

impl Reference {
    pub fn to_workload_ref(&self) -> Option<ObjectRef> {
        let kind = Kind::from_api_type(self.api_version.as_deref().unwrap_or("apps/v1"), &self.kind)?;
        (kind == DEPLOYMENT || kind == DAEMON_SET).then(|| kind.to_object_ref(self.name.clone()))
    }
}
