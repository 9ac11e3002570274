//! One request type for each endpoint. Its fields are the parameters of the query string, which `docs/api.md` describes.
//!
//! `name` is `[KIND/]NAME` or `NAMESPACE/NAME`. If it matches several workloads, `prefer` names the namespace to use.

use super::{
    FindingList, QueryError, QueryResponse, Snapshot, StoreStatus, Timeline, WorkloadList, diff::RevisionDiff,
    releases::ReleaseList, report::DeliveryReport,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    /// The path below `/api/v1/`.
    const PATH: &'static str;
    type Body: Serialize + DeserializeOwned;

    fn run(&self, snapshot: &Snapshot) -> Result<QueryResponse<Self::Body>, QueryError>;
}

macro_rules! endpoints {
    ($($path:literal: $request:ty => $method:ident -> $body:ty,)*) => {$(
        impl Request for $request {
            const PATH: &'static str = $path;
            type Body = $body;

            fn run(&self, snapshot: &Snapshot) -> Result<QueryResponse<$body>, QueryError> {
                snapshot.$method(self)
            }
        }
    )*};
}

endpoints! {
    "workloads": WorkloadsRequest => list_workloads -> WorkloadList,
    "findings": FindingsRequest => list_findings -> FindingList,
    "timeline": TimelineRequest => get_timeline -> Timeline,
    "releases": ReleasesRequest => list_releases -> ReleaseList,
    "report": ReportRequest => build_report -> DeliveryReport,
    "diff": DiffRequest => diff_revisions -> RevisionDiff,
    "status": StatusRequest => get_status -> StoreStatus,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadsRequest {
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub image: Option<String>,
    pub annotation: Option<String>,
    pub search: Option<String>,
    /// Returns the state at this time.
    pub at: Option<String>,
    pub offset: Option<usize>,
    pub limit: Option<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FindingsRequest {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub prefer: Option<String>,
    pub selector: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    /// Includes resolved findings.
    pub all: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TimelineRequest {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub prefer: Option<String>,
    pub selector: Option<String>,
    pub search: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub revision: Option<String>,
    /// Includes every attempt, instead of the latest three.
    pub all: bool,
    /// Only records after this cursor.
    pub after: Option<u64>,
    pub limit: Option<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReleasesRequest {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub prefer: Option<String>,
    pub selector: Option<String>,
    pub image: Option<String>,
    pub annotation: Option<String>,
    pub search: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportRequest {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub prefer: Option<String>,
    pub selector: Option<String>,
    pub image: Option<String>,
    pub annotation: Option<String>,
    pub search: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    /// The grouping key: a label key, `namespace`, `workload`, `kind` or `manager`.
    pub by: Option<String>,
    /// Includes the individual durations, so that medians can be computed across reports.
    pub samples: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiffRequest {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub prefer: Option<String>,
    pub revision: Option<String>,
    /// The revision to compare `revision` with.
    pub base: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusRequest {}
