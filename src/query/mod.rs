//! The query layer. Text, JSON, Markdown and the web page are all rendered from its responses.

mod coverage;
pub mod diff;
mod filter;
mod live;
pub mod releases;
pub mod report;
mod requests;
mod resolve;
mod routine;
mod row;
mod timeline;
mod verdict;

pub use filter::WorkloadFilter;
pub use requests::*;
pub use resolve::resolve_name;
pub use row::WorkloadRow;
pub use timeline::{Timeline, TimelineEntry, TimelineSection};
pub use verdict::Verdict;

use crate::{
    model::{
        ClusterGuard, ClusterIdentity, Finding, FindingEvent, NextStep, Record, RecordPayload, RecordType, Severity,
        Time, TimeDelta, WorkloadKey, WorkloadState, is_default,
    },
    projection::StateProjection,
    store::{Log, Selection},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The maximum number of records or findings in a response; the newest are kept.
pub const MAX_RECORDS: usize = 100_000;

#[derive(Debug)]
pub enum QueryError {
    NotFound(String),
    Invalid(String),
}

impl std::fmt::Display for QueryError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::NotFound(message) | Self::Invalid(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for QueryError {}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Default"))]
pub struct QueryResponse<T> {
    pub now: Time,
    /// A description of the data source.
    pub source: String,
    /// The cluster that the response describes. Empty for a file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity: ClusterIdentity,
    /// The reasons why the response may be incomplete.
    #[serde(rename = "notes")]
    pub warnings: Vec<String>,
    /// Warnings that come with a command which removes their cause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suggestions: Vec<NextStep>,
    /// Set while a watch gap is open: the absence of findings then does not mean that the cluster is healthy.
    #[serde(rename = "blind_since", deserialize_with = "Option::deserialize")]
    pub stale_since: Option<Time>,
    #[serde(flatten, skip_deserializing)]
    pub body: T,
}

impl<T: DeserializeOwned> QueryResponse<T> {
    /// Deserializes in two passes, because serde would buffer the whole of a flattened `body`.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let QueryResponse { now, source, warnings, stale_since, identity, suggestions, body: () } =
            serde_json::from_slice(json)?;
        Ok(Self { now, source, warnings, stale_since, identity, suggestions, body: serde_json::from_slice(json)? })
    }
}

#[derive(Serialize, Deserialize)]
pub struct FindingList {
    pub findings: Vec<Finding>,
    pub workloads: usize,
    /// `failed`, `unhealthy` and `unknown` count the workloads with that verdict.
    pub failed: usize,

    pub unhealthy: usize,

    pub unknown: usize,
}

#[derive(Serialize, Deserialize)]
pub struct WorkloadList {
    pub workloads: Vec<WorkloadRow>,
    /// Open findings that are not specific to one workload.
    pub cluster_findings: Vec<Finding>,

    pub counts: WorkloadCounts,
}

/// Workload counts before `search`, `offset` and `limit` are applied.
#[derive(Default, Serialize, Deserialize)]
pub struct WorkloadCounts {
    #[serde(rename = "all")]
    pub total: usize,
    pub users_affected: usize,
    /// Workloads with severity `Warning` or higher.
    #[serde(rename = "troubled")]
    pub warning_or_worse: usize,
    pub unhealthy: usize,
    pub unknown: usize,
    /// Workloads that match `search`.
    #[serde(rename = "found")]
    pub search_matches: usize,
}

#[derive(Serialize, Deserialize)]
pub struct StoreStatus {
    pub history_since: Option<Time>,
}

/// The projection at one point in time, and the log that it was built from.
pub struct Snapshot {
    pub projection: StateProjection,
    pub log: Log,
    pub now: Time,
    pub source: String,
    pub identity: ClusterIdentity,
    /// One for each gap that is open at `now`.
    pub gap_warnings: Vec<String>,
    /// Warnings that also apply to the state at any earlier time.
    pub warnings: Vec<String>,
}

impl Snapshot {
    pub fn new(projection: StateProjection, log: Log, now: Time, source: String) -> Self {
        let identity = ClusterIdentity::default();
        Self { projection, log, now, source, identity, gap_warnings: Vec::new(), warnings: Vec::new() }
    }

    /// Syncs the log first, so that everything in the response is durable.
    fn build_response<T>(&self, body: T, extra_warnings: Vec<String>) -> QueryResponse<T> {
        self.log.sync();
        QueryResponse {
            now: self.now,
            source: self.source.clone(),
            identity: self.identity.clone(),
            suggestions: Vec::new(),
            stale_since: self.projection.cluster.open_gaps.iter().map(|(_, since, _)| *since).min(),
            warnings: [&self.gap_warnings[..], &self.warnings, &extra_warnings].concat(),
            body,
        }
    }

    pub fn get_status(&self, _: &StatusRequest) -> Result<QueryResponse<StoreStatus>, QueryError> {
        Ok(self.build_response(
            StoreStatus { history_since: self.projection.cluster.first_start.max(self.log.retained_since()) },
            Vec::new(),
        ))
    }

    /// Returns a snapshot of the rows and findings at `time`.
    fn load_snapshot_at(&self, time: Time) -> Result<Self, QueryError> {
        let build_error = |reason: String| {
            QueryError::Invalid(format!("no state is available for {} UTC: {reason}", time.format("%F %T")))
        };
        let describe_start = |start: Time| format!("the history begins at {} UTC", start.format("%F %T"));
        if time > self.now + TimeDelta::mins(1) {
            return Err(build_error(format!("the history ends at {} UTC", self.now.format("%F %T"))));
        }
        if let Some(start) = self.projection.cluster.first_start.filter(|start| time < *start) {
            return Err(build_error(describe_start(start)));
        }
        let projection = match time >= self.projection.cluster.updated_at {
            true => self.projection.clone(),
            false => self
                .log
                .load_projection_at(time)
                .map_err(|start| build_error(start.map_or("those records have expired".into(), describe_start)))?,
        };
        Ok(Self {
            identity: self.identity.clone(),
            gap_warnings: format_gap_warnings(&projection),
            warnings: self.warnings.clone(),
            ..Self::new(projection, self.log.clone(), time, self.source.clone())
        })
    }

    /// Lists the matching workloads, the most severe first.
    pub fn list_workloads(&self, request: &WorkloadsRequest) -> Result<QueryResponse<WorkloadList>, QueryError> {
        if let Some(at) = &request.at {
            let at = Time::parse_relative(at, self.now).map_err(QueryError::Invalid)?;
            return self.load_snapshot_at(at)?.list_workloads(&WorkloadsRequest { at: None, ..request.clone() });
        }
        let filter = WorkloadFilter::new(&request.namespace, &request.selector)?
            .with_build(&request.image, &request.annotation)?
            .with_search(&request.search);
        let matches_build = |row: &WorkloadRow| {
            filter.matches_build(&row.images, &row.annotations)
                || row.live.iter().any(|live| filter.matches_build(&live.images, &live.annotations))
        };
        let mut workloads: Vec<_> = self
            .projection
            .iter_current()
            .filter(|(key, state)| filter.matches_workload(key, Some(state)))
            .map(|(key, state)| WorkloadRow::new(key, state, &self.projection.cluster, self.now))
            .filter(matches_build)
            .collect();
        let count = |predicate: fn(&WorkloadRow) -> bool| workloads.iter().filter(|row| predicate(row)).count();
        let mut counts = WorkloadCounts {
            total: workloads.len(),
            users_affected: count(|row| row.users_affected),
            warning_or_worse: count(|row| row.severity >= Some(Severity::Warning)),
            unhealthy: count(|row| row.verdict == Verdict::Unhealthy),
            unknown: count(|row| row.verdict == Verdict::Unknown),
            search_matches: 0,
        };
        workloads.retain(|row| filter.matches_search(|| row.to_search_fields()));
        counts.search_matches = workloads.len();
        workloads.sort_unstable_by(|a, b| {
            (!filter.has_exact_name(&a.name), a.rank(), a.kind).cmp(&(
                !filter.has_exact_name(&b.name),
                b.rank(),
                b.kind,
            ))
        });
        let workloads =
            workloads.into_iter().skip(request.offset.unwrap_or(0)).take(request.limit.unwrap_or(usize::MAX)).collect();
        let body = WorkloadList {
            workloads,
            counts,
            cluster_findings: self.projection.cluster.cluster_scope.findings.clone(),
        };
        Ok(QueryResponse {
            suggestions: self.suggest_mute_fixes(&filter),
            ..self.build_response(body, filter.collect_warnings(&self.projection))
        })
    }

    /// Lists the matching findings, grouped by incident, the most severe incident first.
    pub fn list_findings(&self, request: &FindingsRequest) -> Result<QueryResponse<FindingList>, QueryError> {
        let (filter, (since, until)) = (
            WorkloadFilter::new(&request.namespace, &request.selector)?,
            self.parse_period(&request.since, &request.until)?,
        );
        let application = request
            .name
            .as_ref()
            .map(|name| resolve_name(&self.projection, &self.log, name, &request.namespace, &request.prefer))
            .transpose()?;
        let is_selected = |key: &WorkloadKey| {
            application.as_ref().is_none_or(|application| application.keys.contains(key))
                && filter.matches_workload(key, self.projection.workloads.get(key).map(|state| &**state))
        };
        let is_finding_selected = |finding: &Finding| {
            until.is_none_or(|until| finding.opened_at <= until) && finding.key().is_none_or(|key| is_selected(&key))
        };
        let mut matching: Vec<_> =
            self.projection.open_findings().filter(|finding| is_finding_selected(finding)).cloned().collect();
        let mut warnings = Vec::new();
        if request.all || until.is_some() {
            // Without `all`, only those that were open at `until`.
            let since = if request.all { since } else { until };
            let resolved = |record: &Record| matches!(&record.payload, RecordPayload::Finding { event: FindingEvent::Resolved, finding } if is_finding_selected(finding));
            let page = self.log.read(
                &Selection::default().with_types(&[RecordType::Finding]).with_range(since, None, 0),
                MAX_RECORDS,
                resolved,
            );
            warnings = page.collect_warnings();
            warnings.extend(self.describe_missing_history(since, until));
            let resolved = page.records.into_iter().filter_map(|record| {
                if let RecordPayload::Finding { finding, .. } = record.payload { Some(*finding) } else { None }
            });
            // A finding that resolved after this snapshot was taken is already listed as open.
            matching.extend(resolved.filter(|finding| finding.resolved_at <= Some(self.now)));
        }

        let selected = self.projection.iter_current().filter(|(key, _)| is_selected(key));
        let verdicts: Vec<_> = selected
            .map(|(key, state)| verdict::ExplainedVerdict::new(key, state, &self.projection.cluster, self.now).verdict)
            .collect();
        let [failed, unhealthy, unknown] = [Verdict::Failed, Verdict::Unhealthy, Verdict::Unknown]
            .map(|expected| verdicts.iter().filter(|verdict| **verdict == expected).count());
        let body =
            FindingList { findings: sort_by_incident(matching), workloads: verdicts.len(), failed, unhealthy, unknown };
        Ok(QueryResponse { suggestions: self.suggest_mute_fixes(&filter), ..self.build_response(body, warnings) })
    }

    /// One step for each of the first five workloads whose `mute-until` holds a duration instead of a time.
    fn suggest_mute_fixes(&self, filter: &WorkloadFilter) -> Vec<NextStep> {
        let suggest = |(key, state): (&WorkloadKey, &WorkloadState)| {
            let duration = state.object.profile.ignored_mute.filter(|_| filter.matches_workload(key, Some(state)))?;
            let until = (self.now + duration).format("%FT%TZ");
            let command = key.kubectl(format_args!(
                "annotate {} rollout-audit/mute-until={until} --overwrite",
                key.workload.to_shell_argument()
            ));
            let text = format!("{key} is not muted, because mute-until takes a time; to mute it for {duration}, run");
            Some(NextStep::from_write_command(text, ClusterGuard::new(key, &state.object.uid), command))
        };
        self.projection.iter_current().filter_map(suggest).take(5).collect()
    }

    fn parse_period(
        &self,
        since: &Option<String>,
        until: &Option<String>,
    ) -> Result<(Option<Time>, Option<Time>), QueryError> {
        let parse = |text: &Option<String>| {
            text.as_deref().map(|text| Time::parse_relative(text, self.now)).transpose().map_err(QueryError::Invalid)
        };
        match (parse(since)?, parse(until)?) {
            (Some(since), Some(until)) if until < since => Err(QueryError::Invalid(format!(
                "the period ends ({until}) before it begins ({since}); swap --since and --until"
            ))),
            bounds => Ok(bounds),
        }
    }
}

pub fn format_gap_warnings(projection: &StateProjection) -> Vec<String> {
    let gaps = projection.cluster.open_gaps.iter();
    gaps.map(|(_, since, reason)| {
        format!("watch outage since {} UTC, so this may be out of date: {reason}", since.format("%F %T"))
    })
    .collect()
}

/// A sort key that orders the most severe incident first.
pub fn rank_incident(findings: &[Finding]) -> impl Ord + use<> {
    let (primary_finding, affects_users) =
        (&findings[0], findings.iter().any(|finding| finding.users_affected && finding.ended_at().is_none()));
    (
        primary_finding.resolved_at.is_some(),
        primary_finding.part_of.is_some(),
        !affects_users,
        primary_finding.preexisting,
        primary_finding.get_sort_key(),
    )
}

fn sort_by_incident(findings: Vec<Finding>) -> Vec<Finding> {
    let mut incidents = std::collections::BTreeMap::<_, Vec<Finding>>::new();
    for finding in findings {
        incidents
            .entry((finding.key(), finding.workload.is_none().then(|| (finding.kind, finding.subject.clone()))))
            .or_default()
            .push(finding);
    }
    let mut incidents: Vec<_> = incidents.into_values().collect();
    incidents.iter_mut().for_each(|incident| incident.sort_by_key(Finding::get_sort_key));
    incidents.sort_by_key(|incident| rank_incident(incident));
    incidents.concat()
}
