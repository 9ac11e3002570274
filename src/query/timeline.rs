//! A workload's history, split into attempts; or, if no name is given, every attempt in a period.

use super::{
    MAX_RECORDS, QueryError, QueryResponse, Snapshot, TimelineRequest, WorkloadFilter, WorkloadRow,
    resolve::{Application, get_application},
    resolve_name,
    routine::mark_routine,
};
use crate::{
    model::{
        Attempt, AttemptEvent, CompactString, ControllerEvent, EarlierAttempt, Finding, FindingEvent, FindingKind,
        Outcome, PresenceEvent, Record, RecordPayload, RecordType, Time, TimeDelta, Trigger, WorkloadKey,
        WorkloadState, is_default,
    },
    store::Selection,
};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// The number of attempts that a timeline includes by default.
const RECENT_ATTEMPTS: usize = 3;
const DEFAULT_PERIOD: TimeDelta = TimeDelta::hours(1);
/// A controller's restart or upgrade is shown if an attempt begins within this interval after it.
const CONTROLLER_EVENT_WINDOW: TimeDelta = TimeDelta::mins(30);

#[derive(Serialize, Deserialize)]
pub struct Timeline {
    /// `None` for a period's timeline.
    pub workload: Option<WorkloadRow>,
    /// The open findings, then the resolved ones of these sections; the most important first.
    pub findings: Vec<Finding>,
    pub sections: Vec<TimelineSection>,
    /// True if older attempts were omitted.
    pub has_earlier: bool,
    /// Pass this as `after` to get the subsequent records.
    pub cursor: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TimelineSection {
    pub key: Option<WorkloadKey>,
    /// The attempt's state at the end of the section. `None` for the records before the first attempt.
    pub attempt: Option<Attempt>,
    pub records: Vec<TimelineEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TimelineEntry {
    #[serde(flatten)]
    pub record: Record,
    pub summary: String,
    /// True for a low-information record, which text output omits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routine: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<CompactString>,
    /// The id of the store that it was exported from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store: Option<CompactString>,
}

impl From<Record> for TimelineEntry {
    fn from(record: Record) -> Self {
        Self { summary: record.format_summary(), routine: false, cluster: None, store: None, record }
    }
}

impl Snapshot {
    pub fn get_timeline(&self, request: &TimelineRequest) -> Result<QueryResponse<Timeline>, QueryError> {
        let (since, until) = self.parse_period(&request.since, &request.until)?;
        let Some(name) = &request.name else { return self.build_period_timeline(request, since, until) };
        let application = resolve_name(&self.projection, &self.log, name, &request.namespace, &request.prefer)?;
        let past_snapshot =
            until.filter(|until| *until < self.now).map(|until| self.load_snapshot_at(until)).transpose()?;
        let Some(past_snapshot) = past_snapshot else {
            return self.build_workload_timeline(application, request, since, until);
        };
        let mut keys = application.keys.iter().filter(|key| past_snapshot.projection.workloads.contains_key(key));
        let application = match keys.next() {
            Some(key) => {
                Application { keys: application.keys.clone(), ..get_application(&past_snapshot.projection, key) }
            }
            None if application.state.deleted_at.is_some_and(|deleted_at| deleted_at <= past_snapshot.now) => {
                application
            }
            None => {
                return Err(QueryError::NotFound(format!(
                    "{} did not exist at {} UTC",
                    application.key,
                    past_snapshot.now.format("%F %T")
                )));
            }
        };
        past_snapshot.build_workload_timeline(application, request, since, until)
    }

    fn build_workload_timeline(
        &self,
        application: Application,
        request: &TimelineRequest,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<QueryResponse<Timeline>, QueryError> {
        let after = request.after.unwrap_or(0);
        let (state, controller) = (&application.state, application.key.controller());
        let is_recent_only =
            !request.all && since.is_none() && until.is_none() && request.revision.is_none() && request.after.is_none();
        let has_open_finding =
            |attempt: &EarlierAttempt| state.findings.iter().any(|finding| finding.attempt == Some(attempt.id));
        let omitted = state.earlier_attempts.iter().enumerate().take_while(|(index, attempt)| {
            is_recent_only && index + RECENT_ATTEMPTS <= state.earlier_attempts.len() && !has_open_finding(attempt)
        });
        let last_omitted = omitted.last().map(|(_, attempt)| attempt);
        // A `RolloutStorm` finding appears only in the timelines of the workloads that it involves.
        let in_storm = state.attempt.as_ref().is_some_and(|attempt| attempt.trigger == Trigger::NothingChanged);
        let affects_workload = |finding: &Finding| {
            finding.subject == controller.slug && (in_storm || finding.kind != FindingKind::RolloutStorm)
        };
        let is_relevant = |record: &Record| match (&record.payload, &record.key) {
            (RecordPayload::Link { parent, .. }, Some(key)) => key.workload == *parent,
            (RecordPayload::Controller { instance, event, .. }, _) => {
                instance.controller == controller && *event != ControllerEvent::Seen
            }
            (RecordPayload::Finding { finding, .. }, None) => affects_workload(finding),
            // A migration appended these records, long after the releases happened.
            (RecordPayload::Release(_), _) if record.inferred && record.attempt.is_none() => false,
            (payload, _) => *payload != RecordPayload::Watching,
        };
        let selection = Selection::from_keys(&application.keys).with_range(
            since.or(last_omitted.map(|attempt| attempt.ended_at)),
            until,
            after,
        );
        let page = self.log.read(&selection, MAX_RECORDS, is_relevant);
        let (warnings, cursor) = (page.collect_warnings(), page.cursor);
        let mut sections = split_into_attempts(page.records, state);
        if last_omitted.is_some() {
            sections.drain(
                ..sections
                    .iter()
                    .position(|section| {
                        section
                            .attempt
                            .as_ref()
                            .is_some_and(|attempt| Some(attempt.id) != last_omitted.map(|last_omitted| last_omitted.id))
                    })
                    .unwrap_or(0),
            );
        }
        if request.after.is_none() {
            remove_unrelated_records(&mut sections, state.deleted_at);
        }
        if let Some(revision) = &request.revision {
            let mut revisions: Vec<_> =
                sections.iter().filter_map(|section| Some(section.attempt.as_ref()?.revision.to_string())).collect();
            revisions.dedup();
            sections.retain(|section| section.attempt.as_ref().is_some_and(|attempt| attempt.revision == revision));
            if sections.is_empty() && request.after.is_none() {
                return Err(QueryError::NotFound(format!(
                    "{} has no revision {revision:?} on record; the latest are {}",
                    application.key,
                    revisions[revisions.len().saturating_sub(5)..].join(", ")
                )));
            }
        }
        mark_routine(&mut sections);
        let controller_findings = self
            .projection
            .cluster
            .cluster_scope
            .findings
            .iter()
            .filter(|finding| affects_workload(finding) && state.deleted_at.is_none());
        let mut findings: Vec<_> = state
            .findings
            .iter()
            .chain(controller_findings)
            .cloned()
            .chain(find_resolved_findings(&sections))
            .collect();
        findings.sort_by_key(Finding::get_sort_key);
        let workload = Some(WorkloadRow::new(&application.key, state, &self.projection.cluster, self.now));
        Ok(self.build_response(
            Timeline { workload, findings, sections, has_earlier: last_omitted.is_some(), cursor },
            warnings,
        ))
    }

    fn build_period_timeline(
        &self,
        request: &TimelineRequest,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<QueryResponse<Timeline>, QueryError> {
        let filter = WorkloadFilter::new(&request.namespace, &request.selector)?.with_search(&request.search);
        let since =
            since.or((!request.all && request.after.is_none()).then(|| until.unwrap_or(self.now) - DEFAULT_PERIOD));
        let is_selected =
            |key: &WorkloadKey| filter.matches_workload(key, self.projection.workloads.get(key).map(|state| &**state));
        let is_significant = |record: &Record| match &record.payload {
            RecordPayload::Attempt { state, .. } => !state.preexisting,
            payload => !matches!(
                payload,
                RecordPayload::Controller { event: ControllerEvent::Seen, .. }
                    | RecordPayload::Finding { event: FindingEvent::Updated, .. }
            ),
        };
        let selection = Selection::default()
            .with_types(&[RecordType::Attempt, RecordType::Finding, RecordType::Gap, RecordType::Controller])
            .with_range(since, until, request.after.unwrap_or(0));
        let page = self.log.read(&selection, MAX_RECORDS, |record| {
            is_significant(record) && record.key.as_ref().is_none_or(is_selected)
        });
        let (mut warnings, cursor) = (page.collect_warnings(), page.cursor);
        let (mut sections, mut section_indexes) = (Vec::<TimelineSection>::new(), HashMap::new());
        let in_flight = self
            .projection
            .iter_current()
            .filter(|(key, _)| is_selected(key) && request.after.is_none())
            .filter_map(|(key, state)| Some((key, state.open_attempt()?)));
        for (key, attempt) in in_flight.filter(|(_, attempt)| until.is_none_or(|until| attempt.started_at <= until)) {
            section_indexes.insert(attempt.id, sections.len());
            sections.push(TimelineSection {
                key: Some(key.clone()),
                attempt: Some(attempt.clone()),
                records: Vec::new(),
            });
        }
        for record in page.records {
            let section_index = record.attempt.and_then(|id| section_indexes.get(&id).copied()).unwrap_or_else(|| {
                section_indexes.extend(record.attempt.map(|id| (id, sections.len())));
                sections.push(TimelineSection { key: record.key.clone(), attempt: None, records: Vec::new() });
                sections.len() - 1
            });
            if let RecordPayload::Attempt { state, .. } = &record.payload {
                sections[section_index].attempt = Some((**state).clone());
            }
            sections[section_index].records.push(record.into());
        }
        sections.retain(|section| {
            request
                .revision
                .as_ref()
                .is_none_or(|revision| section.attempt.as_ref().is_some_and(|attempt| attempt.revision == revision))
        });
        sections.retain(|section| {
            let (images, annotations) = section
                .attempt
                .as_ref()
                .map(|attempt| (attempt.images.clone(), attempt.annotations.clone()))
                .unwrap_or_default();
            section.key.as_ref().is_none_or(|key| filter.matches_build_search(key, &images, &annotations))
        });
        sections.sort_by_key(TimelineSection::get_start_time);
        if let Some(limit) = request.limit.filter(|limit| *limit < sections.len()) {
            warnings
                .push(format!("only the newest {limit} of {} attempts are shown; narrow the period", sections.len()));
            sections.drain(..sections.len() - limit);
        }
        mark_routine(&mut sections);
        Ok(self.build_response(
            Timeline { workload: None, findings: Vec::new(), sections, has_earlier: false, cursor },
            warnings,
        ))
    }
}

impl Timeline {
    /// The findings of the summary and of the records.
    pub fn findings_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        let entries = self.sections.iter_mut().flat_map(|section| &mut section.records);
        let recorded = entries.filter_map(|entry| match &mut entry.record.payload {
            RecordPayload::Finding { finding, .. } => Some(&mut **finding),
            _ => None,
        });
        self.findings.iter_mut().chain(recorded)
    }
}

impl TimelineSection {
    pub fn get_start_time(&self) -> Option<Time> {
        self.attempt.as_ref().map(|attempt| attempt.started_at).or(self.records.first().map(|entry| entry.record.time))
    }
}

fn find_resolved_findings(sections: &[TimelineSection]) -> impl Iterator<Item = Finding> {
    sections.iter().flat_map(|section| &section.records).filter_map(|entry| match &entry.record.payload {
        RecordPayload::Finding { event: FindingEvent::Resolved, finding } => Some((**finding).clone()),
        _ => None,
    })
}

fn split_into_attempts(records: Vec<Record>, state: &WorkloadState) -> Vec<TimelineSection> {
    let mut sections = vec![TimelineSection { key: None, attempt: None, records: Vec::new() }];
    for record in records {
        match &record.payload {
            RecordPayload::Attempt { event: AttemptEvent::Started, state, .. } => {
                let records = sections
                    .last_mut()
                    .map(|previous_section| take_leading_entries(previous_section, state))
                    .unwrap_or_default();
                sections.push(TimelineSection { key: record.key.clone(), attempt: Some((**state).clone()), records });
            }
            RecordPayload::Attempt { state, .. } => {
                let section_index = sections
                    .iter()
                    .rposition(|section| section.attempt.as_ref().is_some_and(|attempt| attempt.id == state.id))
                    .unwrap_or(0);
                (sections[section_index].key, sections[section_index].attempt) =
                    (record.key.clone(), Some((**state).clone()));
            }
            _ => {}
        }
        let last = sections.len() - 1;
        sections[last].records.push(record.into());
    }
    // A period may begin in the middle of the current attempt.
    let first = &mut sections[0];
    let current = state
        .attempt
        .as_ref()
        .filter(|attempt| first.records.iter().any(|entry| entry.record.attempt == Some(attempt.id)));
    first.attempt = first.attempt.take().or(current.cloned());
    sections.retain(|section| !section.records.is_empty());
    sections
}

/// Removes from `previous_section` the entries that triggered `attempt`: a change, or the workload's first appearance.
fn take_leading_entries(previous_section: &mut TimelineSection, attempt: &Attempt) -> Vec<TimelineEntry> {
    let is_attempt_boundary = |entry: &TimelineEntry| matches!(&entry.record.payload, RecordPayload::Attempt { state, .. } if state.outcome != Some(Outcome::Superseded));
    let is_new_workload = matches!(attempt.trigger, Trigger::Created | Trigger::FirstObserved);
    let is_trigger = |entry: &TimelineEntry| match entry.record.payload {
        RecordPayload::Change(_) | RecordPayload::Controller { .. } => true,
        RecordPayload::Workload { event: PresenceEvent::Seen | PresenceEvent::Created, .. } => is_new_workload,
        _ => false,
    };
    let search_start = previous_section.records.iter().rposition(is_attempt_boundary).map_or(0, |index| index + 1);
    let split_index = previous_section.records[search_start..]
        .iter()
        .position(is_trigger)
        .map_or(previous_section.records.len(), |index| search_start + index);
    let mut records = previous_section.records.split_off(split_index);
    records
        .iter_mut()
        .filter(|entry| matches!(entry.record.payload, RecordPayload::Change(_)))
        .for_each(|entry| entry.record.attempt = Some(attempt.id));
    records
}

/// Keeps only the cluster-level records that could have affected the workload.
fn remove_unrelated_records(sections: &mut Vec<TimelineSection>, deleted_at: Option<Time>) {
    let workload_entries =
        || sections.iter().flat_map(|section| &section.records).filter(|entry| entry.record.key.is_some());
    let created_at = workload_entries()
        .next()
        .filter(|entry| matches!(entry.record.payload, RecordPayload::Workload { .. }))
        .map(|entry| entry.record.time);
    let attempt_windows: Vec<_> = sections
        .iter()
        .filter_map(|section| section.attempt.as_ref())
        .filter(|attempt| !attempt.preexisting)
        .map(|attempt| (attempt.started_at - CONTROLLER_EVENT_WINDOW, attempt.ended_at))
        .collect();
    let request_times: Vec<_> = workload_entries()
        .filter(|entry| matches!(entry.record.payload, RecordPayload::Request { .. }))
        .map(|entry| entry.record.time)
        .collect();
    for section in sections.iter_mut() {
        section.records.retain(|TimelineEntry { record, .. }| {
            let is_in_lifetime =
                Some(record.time) > created_at && deleted_at.is_none_or(|deleted_at| record.time <= deleted_at);
            let is_near_rollout = || {
                attempt_windows.iter().any(|(from, to)| {
                    *from <= record.time && to.is_none_or(|to| record.time <= to + TimeDelta::mins(2))
                }) || request_times.iter().any(|time| {
                    record.time - *time < CONTROLLER_EVENT_WINDOW && *time - record.time < CONTROLLER_EVENT_WINDOW
                })
            };
            record.key.is_some()
                || (is_in_lifetime && (matches!(record.payload, RecordPayload::Gap { .. }) || is_near_rollout()))
        });
    }
    sections.retain(|section| !section.records.is_empty());
}
