//! One trace per attempt. Each span comes from the one record that ends it, so an export can start anywhere in the log.

use crate::model::{
    AttemptEvent, AttemptId, FindingEvent, Images, Labels, Outcome, Record, RecordPayload, Severity, Time, WorkloadKey,
    stable_hash, text,
};
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

pub fn build_instrumentation_scope() -> InstrumentationScope {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION")).build()
}

pub fn build_workload_attributes(key: &WorkloadKey) -> Vec<(&'static str, String)> {
    let name = key.workload.name.to_string();
    let semconv_attribute = key.workload.kind.workload.as_ref().and_then(|workload| workload.name_attribute);
    let common_attributes = [
        ("k8s.namespace.name", key.namespace.to_string()),
        ("rollout.workload.name", name.clone()),
        ("rollout.workload.kind", key.workload.kind.to_string()),
        ("rollout.controller", key.controller().slug.into()),
    ];
    common_attributes.into_iter().chain(semconv_attribute.map(|attribute| (attribute, name))).collect()
}

/// A span without its trace and span IDs.
struct PartialSpan {
    name: String,
    start: Time,
    end: Time,
    attributes: Vec<KeyValue>,
    events: Vec<Event>,
    error: Option<String>,
}

fn build_release_attributes(images: &Images, annotations: &Labels) -> impl Iterator<Item = KeyValue> {
    let annotation_attributes =
        annotations.iter().map(|(key, value)| KeyValue::new(format!("rollout.annotation.{key}"), to_printable(&value)));
    (!images.is_empty())
        .then(|| KeyValue::new("rollout.images", to_printable(images)))
        .into_iter()
        .chain(annotation_attributes)
}

fn build_partial_span(record: &Record, key: &WorkloadKey) -> Option<PartialSpan> {
    let new_span = |name: String, start: Time| PartialSpan {
        name,
        start,
        end: record.time,
        attributes: Vec::new(),
        events: Vec::new(),
        error: None,
    };
    let text_attribute = |name: &'static str, value: &dyn ToString| KeyValue::new(name, to_printable(value));
    Some(match &record.payload {
        RecordPayload::Attempt { event: AttemptEvent::Ended, state, .. } => {
            let outcome = state.outcome?;
            let base_attributes = [
                text_attribute("rollout.revision", &state.revision),
                text_attribute("rollout.outcome", &outcome),
                text_attribute("rollout.trigger", &<&str>::from(state.trigger)),
                text_attribute("rollout.change", &state.description),
                KeyValue::new("rollout.waiting_seconds", state.wait_duration.as_seconds()),
            ];
            PartialSpan {
                end: state.ended_at?,
                attributes: base_attributes
                    .into_iter()
                    .chain(build_release_attributes(&state.images, &state.annotations))
                    .chain(state.aborted_by.iter().map(|manager| text_attribute("rollout.aborted_by", manager)))
                    .chain(state.cause.iter().map(|cause| text_attribute("error.type", &cause.reason)))
                    .collect(),
                events: state
                    .findings
                    .iter()
                    .map(|(kind, at)| Event::new(kind.name(), at.to_system_time(), Vec::new(), 0))
                    .collect(),
                error: (outcome == Outcome::Failed)
                    .then(|| state.cause.as_ref().map_or("failed".into(), ToString::to_string)),
                ..new_span(format!("rollout {}/{}", key.namespace, key.workload.name), state.started_at)
            }
        }
        RecordPayload::Step { from: Some(step), since, .. } => {
            new_span(if step.number <= step.total { format!("step {step}") } else { step.action.to_string() }, *since)
        }
        RecordPayload::Phase { from: Some(from), since, failed, .. }
            if key.controller().promotion_phase == Some(from) =>
        {
            PartialSpan { error: failed.then(|| "the promotion failed".into()), ..new_span("promotion".into(), *since) }
        }
        RecordPayload::Hold { hold, ended: true } if !hold.for_analysis => PartialSpan {
            attributes: vec![text_attribute("rollout.hold.reason", &hold.reason)],
            ..new_span("pause".into(), hold.since)
        },
        RecordPayload::Analysis(analysis) => PartialSpan {
            attributes: vec![
                text_attribute("rollout.analysis.name", &analysis.name),
                text_attribute("rollout.analysis.result", &analysis.result),
            ],
            error: matches!(analysis.result.as_str(), "Failed" | "Error").then(|| analysis.detail.clone()),
            ..new_span("analysis".into(), analysis.since)
        },
        RecordPayload::Startup { pod, since, ready_at } => PartialSpan {
            end: *ready_at,
            attributes: vec![text_attribute("k8s.pod.name", pod)],
            ..new_span("pod start-up".into(), *since)
        },
        // A finding also gets its own span: the root span may have been exported already, or may never be.
        RecordPayload::Finding { event: FindingEvent::Opened, finding } => {
            let base_attributes = vec![
                text_attribute("rollout.finding.summary", &finding.summary),
                text_attribute("rollout.finding.severity", &finding.severity),
                text_attribute("rollout.finding.impact", &finding.impact),
                text_attribute("rollout.finding.next_step", &finding.next_step),
            ];
            PartialSpan {
                attributes: [text_attribute("error.type", &finding.cause.reason)]
                    .into_iter()
                    .chain(build_release_attributes(&finding.images, &finding.annotations))
                    .collect(),
                events: vec![Event::new(finding.kind.name(), record.time.to_system_time(), base_attributes, 0)],
                error: (finding.severity > Severity::Info).then(|| finding.cause.to_string()),
                ..new_span(format!("finding {}", finding.kind), finding.since)
            }
        }
        _ => return None,
    })
}

fn derive_span_id(attempt: AttemptId, parts: [&str; 2]) -> SpanId {
    SpanId::from((stable_hash(&[&attempt.to_string(), parts[0], parts[1]]) as u64).max(1))
}

fn derive_root_span_id(attempt: AttemptId) -> SpanId {
    derive_span_id(attempt, ["", ""])
}

pub fn build_span(record: &Record) -> Option<SpanData> {
    let (key, attempt) = record.key.as_ref().zip(record.attempt)?;
    let partial_span = build_partial_span(record, key)?;
    let is_root = matches!(record.payload, RecordPayload::Attempt { .. });
    let discriminator = format!(
        "{} {:?}",
        partial_span.start.0,
        partial_span.attributes.first().map(|attribute| attribute.value.as_str())
    );
    let id = if is_root {
        derive_root_span_id(attempt)
    } else {
        derive_span_id(attempt, [&partial_span.name, &discriminator])
    };
    let mut events = SpanEvents::default();
    events.events = partial_span.events;
    Some(SpanData {
        span_context: SpanContext::new(
            TraceId::from_bytes(attempt.0),
            id,
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: if is_root { SpanId::INVALID } else { derive_root_span_id(attempt) },
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: to_printable(&partial_span.name).into(),
        start_time: partial_span.start.min(partial_span.end).to_system_time(),
        end_time: partial_span.end.to_system_time(),
        attributes: build_workload_attributes(key)
            .into_iter()
            .map(|(name, value)| KeyValue::new(name, value))
            .chain(partial_span.attributes)
            .collect(),
        dropped_attributes_count: 0,
        events,
        links: SpanLinks::default(),
        status: partial_span.error.map_or(Status::Unset, |error| Status::error(to_printable(&error))),
        instrumentation_scope: build_instrumentation_scope(),
    })
}

/// Returns the IDs of the span that `record` ends, or else of its attempt's root span.
pub fn get_trace_context(record: &Record) -> Option<(TraceId, SpanId)> {
    let attempt = record.attempt?;
    Some((
        TraceId::from_bytes(attempt.0),
        build_span(record).map_or(derive_root_span_id(attempt), |span| span.span_context.span_id()),
    ))
}

fn to_printable(value: &dyn ToString) -> String {
    text::to_printable(&value.to_string()).into()
}
