//! A one-line summary of each record. Summaries are not stored, so their wording can change.

use crate::model::{
    AttemptEvent, Change, FindingEvent, Images, PodFault, PresenceEvent, Reason, Record, RecordPayload, Replicas,
    Scale, text::format_count,
};

const FIELDS_IN_HEADLINE: usize = 3;
const FIELDS_IN_SUMMARY: usize = 8;

fn append_suffix(prefix: String, separator: &str, suffix: &str) -> String {
    if suffix.is_empty() { prefix } else { format!("{prefix}{separator}{suffix}") }
}

impl Change {
    pub fn format_headline(&self) -> String {
        self.format_first_fields(FIELDS_IN_HEADLINE)
    }

    fn format_first_fields(&self, limit: usize) -> String {
        let descriptions: Vec<_> = self.fields.iter().take(limit).map(ToString::to_string).collect();
        match self.fields.len() + self.omitted_field_count - descriptions.len() {
            0 => descriptions.join(", "),
            omitted_count => format!("{} and {omitted_count} more", descriptions.join(", ")),
        }
    }

    /// The images after this change. Exports from the first rollout-audit version have no other source of them.
    pub fn apply_to_images(&self, images: &Images) -> Images {
        let edits = || {
            self.fields
                .iter()
                .filter(|field| field.field.starts_with("image "))
                .filter_map(|field| Some((field.from.as_deref(), field.to.as_deref()?)))
        };
        if images.is_empty() {
            return edits().map(|(_, to)| to).collect();
        }
        images.iter().map(|image| edits().find(|(from, _)| *from == Some(image)).map_or(image, |(_, to)| to)).collect()
    }

    pub fn format_origin(&self) -> String {
        let manager = self.manager.iter().map(|manager| format!("by {manager}"));
        let app = self.app.iter().map(|app| format!("from {app}"));
        let annotations = self.annotations.pairs().map(String::from);
        [self.object.to_string()]
            .into_iter()
            .chain(manager)
            .chain(app)
            .chain(annotations)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Replicas {
    /// `3/3 serving on revision 1`.
    pub fn format_serving(&self) -> String {
        let revisions: Vec<_> =
            self.revisions.iter().filter(|count| count.serving > 0).map(|count| count.revision.as_str()).collect();
        match revisions.len() {
            0 if self.size == 0 => "scaled to zero".into(),
            0 => format!("0/{} serving", self.size),
            1 => format!("{}/{} serving on revision {}", self.serving, self.size, revisions[0]),
            _ => format!("{}/{} serving on revisions {}", self.serving, self.size, revisions.join(" and ")),
        }
    }
}

impl Record {
    pub fn format_summary(&self) -> String {
        match &self.payload {
            RecordPayload::Workload { event: PresenceEvent::Seen, .. } => "first seen".into(),
            RecordPayload::Workload { event, .. } => {
                append_suffix(self.key.iter().map(|key| key.workload.to_string()).collect(), " ", event.into())
            }
            RecordPayload::Profile(profile) => match profile.muted_until {
                Some(until) => format!("muted until {}", until.format("%F %T")),
                None => append_suffix(
                    format!("strategy {}", profile.strategy),
                    ", managed by ",
                    profile.app.as_deref().unwrap_or_default(),
                ),
            },
            RecordPayload::Link { event, parent, member, .. } => format!("{parent} {event} {member}"),
            RecordPayload::Change(change) => {
                format!("{} ({})", change.format_first_fields(FIELDS_IN_SUMMARY), change.format_origin())
            }
            RecordPayload::Attempt { event: AttemptEvent::Ended, state, .. } => append_suffix(
                format!("revision {} {}", state.revision, state.format_outcome()),
                ": ",
                &state.cause.iter().map(ToString::to_string).collect::<String>(),
            ),
            RecordPayload::Attempt { state, .. } if state.preexisting => {
                format!("revision {} {}", state.revision, state.format_outcome())
            }
            RecordPayload::Attempt { state, .. } => {
                append_suffix(format!("revision {} started", state.revision), ": ", &state.description)
            }
            RecordPayload::Recovery { since, until } => {
                format!(
                    "a good release serves in full again, {} after the first sign of the failure",
                    until.unwrap_or(self.time) - *since
                )
            }
            RecordPayload::Release(release) => append_suffix(
                format!("{} is {}", release.images.format_with_annotations(&release.annotations), release.result),
                ": ",
                release.failure.as_ref().map_or("", |failure| &failure.reason),
            ),
            RecordPayload::Phase { from: Some(from), to, message, .. } => {
                append_suffix(format!("{from} → {to}"), ": ", message)
            }
            RecordPayload::Phase { to, message, .. } => append_suffix(to.to_string(), ": ", message),
            RecordPayload::Condition { condition, status: None, .. } => format!("{condition} removed"),
            RecordPayload::Condition { condition, status: Some(status), reason, message, .. } => {
                append_suffix(append_suffix(format!("{condition}={status}"), " ", reason), ": ", message)
            }
            RecordPayload::Step { to: Some(step), .. } => step.to_string(),
            RecordPayload::Step { from, .. } => from.iter().map(|step| format!("{step} ended")).collect(),
            RecordPayload::Weight { from: Some(from), to } => format!("{from} → {to}"),
            RecordPayload::Weight { to, .. } => to.to_string(),
            RecordPayload::Scale(Scale { object, from, to, manager }) => {
                append_suffix(format!("{object} {from} → {to}"), " by ", manager.as_deref().unwrap_or_default())
            }
            RecordPayload::Request { request, pending: true, manager, .. } => {
                append_suffix(format!("{request} requested"), " by ", manager.as_deref().unwrap_or_default())
            }
            RecordPayload::Request { request, since, .. } => {
                format!("{request} no longer pending, after {}", self.time - *since)
            }
            RecordPayload::Hold { hold, ended: false } => hold.reason.to_string(),
            RecordPayload::Hold { hold, .. } => format!("over after {}: {}", self.time - hold.since, hold.reason),
            RecordPayload::Pods(PodFault { revision, cause, count: 0, .. }) => {
                format!("revision {revision}: no more {}", cause.reason)
            }
            RecordPayload::Pods(PodFault { revision, cause, .. }) if cause.reason == Reason::PodRefused => {
                format!("revision {revision}: {cause}")
            }
            RecordPayload::Pods(fault) => {
                format!("{} of revision {}: {}", format_count(fault.count, "pod"), fault.revision, fault.cause)
            }
            RecordPayload::Replicas(replicas) => replicas.format_serving(),
            RecordPayload::Startup { pod, since, ready_at } => format!("{pod} ready after {}", *ready_at - *since),
            RecordPayload::Analysis(analysis) => {
                append_suffix(format!("{} {}", analysis.name, analysis.result), ": ", &analysis.detail)
            }
            RecordPayload::Event { reason, message, .. }
                if self.key.as_ref().is_some_and(|key| key.controller().fixed_event_reason == Some(reason)) =>
            {
                message.clone()
            }
            RecordPayload::Event { reason, message, .. } => format!("{reason}: {message}"),
            RecordPayload::Finding { event: FindingEvent::Opened, finding } => {
                format!("{}: {}", finding.kind, finding.summary)
            }
            RecordPayload::Finding { event: FindingEvent::Updated, finding } if finding.cleared_at.is_some() => {
                format!("{} has cleared", finding.kind)
            }
            RecordPayload::Finding { event: FindingEvent::Updated, finding } => {
                format!("{} is now {}; impact: {}", finding.kind, finding.cause, finding.impact)
            }
            RecordPayload::Finding { finding, .. } => {
                format!(
                    "{} resolved; it lasted {}",
                    finding.kind,
                    finding.ended_at().unwrap_or(self.time) - finding.since
                )
            }
            RecordPayload::Gap { since, until: Some(until), detail, .. } => {
                format!("blind for {}, from {}: {detail}", *until - *since, since.format("%T"))
            }
            RecordPayload::Gap { detail, .. } => format!("blind: {detail}"),
            RecordPayload::Controller { instance, previous_version: Some(previous), .. } => {
                format!("{} upgraded: {previous} → {}", instance.controller, instance.version)
            }
            RecordPayload::Controller { instance, event, .. } => {
                format!("{} {} {event}", instance.controller, instance.version)
            }
            RecordPayload::Watching => "started watching".into(),
            RecordPayload::Omitted { count: omitted, since } => format!(
                "{} since {} not kept: the workload is in a hot loop",
                format_count(*omitted, "record"),
                since.format("%T")
            ),
            RecordPayload::PrivateState(_)
            | RecordPayload::Served(_)
            | RecordPayload::Identity(_)
            | RecordPayload::Rekeyed
            | RecordPayload::WatchCoverage { .. }
            | RecordPayload::State(_) => String::new(),
        }
    }
}
