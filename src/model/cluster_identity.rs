//! Distinguishes clusters. A context name cannot: two clusters may share one, and a cluster may be recreated under it.

use super::is_default;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterIdentity {
    /// The UID of the Service `default/kubernetes`, which is created with the cluster.
    pub uid: Option<String>,
    /// A hash of the certificate authority. It can be rotated, or shared behind a proxy, so `uid` takes precedence.
    pub authority: Option<String>,
    /// A hash of the kubeconfig settings that select the cluster: its address, its authority and the user's name.
    #[serde(skip_serializing_if = "is_default")]
    pub connection: Option<String>,
    /// The name of the kubeconfig context that has those settings.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// The data is the bundled demo, and belongs to no cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub demo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterMatch {
    Same,
    Different,
    Unknown,
}

impl ClusterIdentity {
    pub fn compare(&self, other: &Self) -> ClusterMatch {
        let is_equal = |get: fn(&Self) -> &Option<String>| Some(get(self).as_ref()? == get(other).as_ref()?);
        match (is_equal(|id| &id.uid), is_equal(|id| &id.connection), is_equal(|id| &id.authority)) {
            _ if self.demo != other.demo => ClusterMatch::Different,
            (Some(true), ..) | (None, Some(true), _) => ClusterMatch::Same,
            (Some(false), ..) | (None, _, Some(false)) => ClusterMatch::Different,
            _ => ClusterMatch::Unknown,
        }
    }

    /// Fills in a missing `uid` or `authority` from `recorded`, unless that is a different cluster.
    pub fn complete_from(self, recorded: Self) -> Self {
        if self.compare(&recorded) == ClusterMatch::Different {
            return self;
        }
        Self { uid: self.uid.or(recorded.uid), authority: self.authority.or(recorded.authority), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::{ClusterMatch::*, *};

    #[test]
    fn a_shared_authority_does_not_prove_that_two_clusters_are_the_same() {
        let build = |fields: [&str; 3]| {
            let [uid, connection, authority] = fields.map(|field| (!field.is_empty()).then(|| field.to_owned()));
            ClusterIdentity { uid, connection, authority, ..ClusterIdentity::default() }
        };
        for (other, expected) in [
            (["u", "other", "rotated"], Same),
            (["", "c", "a"], Same),
            (["recreated", "c", "a"], Different),
            (["", "other", "other"], Different),
            (["", "other", "a"], Unknown),
            (["", "", ""], Unknown),
        ] {
            assert_eq!(build(["u", "c", "a"]).compare(&build(other)), expected, "{other:?}");
        }
    }
}
