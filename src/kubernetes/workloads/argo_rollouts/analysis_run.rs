//! Argo AnalysisRuns. Providers and arguments can hold credentials, so only the schedule is read.

use crate::{
    kubernetes::{
        decoding::{ApiObject, IgnoredField, IntOrString, Meta, ObjectBody, ObjectHeader},
        redaction::RedactedMessage,
        related::event::Warning,
        workloads::{Context, Object},
    },
    model::{Analysis, BorrowedStr, Cause, CompactString, Kind, Reason, Time, TimeDelta},
};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct AnalysisRun {
    pub metadata: Meta<IgnoredField>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(from = "SpecWithArguments")]
struct Spec {
    metrics: Box<[Metric]>,
}

/// Arguments can hold credentials. They are dropped after substitution into durations and conditions.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecWithArguments {
    args: Vec<Argument>,
    metrics: Box<[Metric]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Argument {
    name: CompactString,
    value: Option<IntOrString>,
}

impl From<SpecWithArguments> for Spec {
    fn from(SpecWithArguments { args, mut metrics }: SpecWithArguments) -> Self {
        let substitute_arguments = |text: &str, is_allowed: fn(&IntOrString) -> bool| {
            let values = args
                .iter()
                .filter_map(|Argument { name, value }| Some((name, value.as_ref().filter(|value| is_allowed(value))?)));
            values.fold(text.replace("{{ ", "{{").replace(" }}", "}}"), |text, (name, value)| {
                text.replace(&format!("{{{{args.{name}}}}}"), &value.to_string())
            })
        };
        for metric in &mut metrics {
            for wait in [&mut metric.interval, &mut metric.initial_delay].into_iter().flatten() {
                let substituted = IntOrString::String(substitute_arguments(&wait.to_string(), |_| true).into());
                if substituted.to_duration().is_some() {
                    *wait = substituted;
                }
            }
            // A condition that compares with text is dropped.
            for condition in [&mut metric.success_condition, &mut metric.failure_condition] {
                let substituted = substitute_arguments(condition, |value| {
                    value.to_string().len() <= 6 && value.to_string().parse::<f64>().is_ok()
                });
                let is_numeric = substituted.len() <= 100
                    && substituted.chars().all(|c| c.is_ascii_alphanumeric() || " .,_[]()<>=!&|+-*/#\n".contains(c));
                *condition =
                    if is_numeric { substituted.trim().replace('\n', " ").into() } else { CompactString::default() };
            }
        }
        Self { metrics }
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Metric {
    name: CompactString,
    interval: Option<IntOrString>,
    initial_delay: Option<IntOrString>,
    success_condition: CompactString,
    failure_condition: CompactString,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: CompactString,
    message: RedactedMessage,
    metric_results: Box<[MetricResult]>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct MetricResult {
    name: CompactString,
    phase: CompactString,
    dry_run: bool,
    #[serde(deserialize_with = "deserialize_last_measurement")]
    measurements: Box<[Measurement]>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Measurement {
    #[serde(deserialize_with = "deserialize_numeric_value")]
    value: CompactString,
    finished_at: Option<Time>,
    metadata: JobName,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct JobName {
    #[serde(rename = "job-name")]
    name: CompactString,
}

fn deserialize_last_measurement<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<[Measurement]>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.pop().into_iter().collect())
}

/// Keeps only numbers and booleans, because the web provider's value is a response body.
fn deserialize_numeric_value<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<CompactString, D::Error> {
    let BorrowedStr(value) = BorrowedStr::deserialize(deserializer)?;
    let value = value.trim_matches(['[', ']', '"']);
    let is_numeric = value.len() <= 48
        && value.split(',').all(|item| item.trim().parse::<f64>().is_ok() || item.parse::<bool>().is_ok());
    Ok(if is_numeric { value.into() } else { CompactString::default() })
}

/// Whether an analysis or an experiment justifies a hold.
pub enum AnalysisActivity {
    /// Running until at least this time.
    Running(Time),
    /// Waiting with no time limit, for the given reason.
    Unbounded(String),
    CannotRun(Cause),
    /// Not started, or finished at this time.
    Idle(Option<Time>),
}

pub fn is_terminal_phase(phase: &str) -> bool {
    matches!(phase, "Successful" | "Failed" | "Error" | "Inconclusive")
}

impl AnalysisRun {
    pub fn get_activity(&self, context: &Context) -> AnalysisActivity {
        if is_terminal_phase(&self.status.phase) {
            let measurements = self.status.metric_results.iter().flat_map(|result| &result.measurements);
            return AnalysisActivity::Idle(measurements.filter_map(|measurement| measurement.finished_at).max());
        }
        let started = self.metadata.creation_timestamp.unwrap_or(context.now);
        let (mut due_at, mut unbounded_wait) = (started, None);
        for metric in &self.spec.metrics {
            let result = self.status.metric_results.iter().find(|result| result.name == metric.name);
            let wait =
                |wait: &Option<IntOrString>| wait.as_ref().and_then(IntOrString::to_duration).unwrap_or_default();
            let has_unresolved_duration = [&metric.interval, &metric.initial_delay]
                .into_iter()
                .flatten()
                .any(|wait| wait.to_duration().is_none());
            match result.and_then(|result| result.measurements.last()) {
                _ if result.is_some_and(|result| is_terminal_phase(&result.phase)) => {}
                // For example, the duration refers to an argument that comes from a Secret.
                _ if has_unresolved_duration => {
                    unbounded_wait = Some(format!("metric {} has not finished", metric.name))
                }
                None => due_at = due_at.max(started + wait(&metric.initial_delay)),
                Some(Measurement { finished_at: Some(finished), .. }) => {
                    due_at = due_at.max(*finished + wait(&metric.interval))
                }
                Some(Measurement { metadata: JobName { name }, .. }) => {
                    let job = Kind::JOB.to_object_ref(name.clone());
                    let fault = match context.objects.get_pods(&job).as_slice() {
                        [] => context.objects.get_warnings(&job).last().and_then(Warning::to_create_failure),
                        pods => pods.iter().find_map(|pod| pod.find_failure(context.now).cloned()),
                    };
                    if let Some(fault) = fault {
                        return AnalysisActivity::CannotRun(
                            Reason::Analysis
                                .to_cause(format!("the Job of metric {} cannot run: {}", metric.name, fault.cause)),
                        );
                    }
                    unbounded_wait = Some(format!("the measurement of metric {} has not finished", metric.name));
                }
            }
        }
        // Allow 30 s for a measurement to complete after it is due.
        unbounded_wait.map_or(AnalysisActivity::Running(due_at + TimeDelta::secs(30)), AnalysisActivity::Unbounded)
    }

    pub fn to_analysis(&self) -> Option<Analysis> {
        let is_unsuccessful = |result: &&MetricResult| {
            !result.dry_run && is_terminal_phase(&result.phase) && result.phase != "Successful"
        };
        let failed_result = self.status.metric_results.iter().find(is_unsuccessful);
        let mut detail = self.status.message.to_string();
        if let Some(measurement) =
            failed_result.and_then(|result| result.measurements.last()).filter(|last| !last.value.is_empty())
        {
            detail += &format!("; last value {}", measurement.value);
        }
        let metric =
            self.spec.metrics.iter().find(|metric| {
                failed_result.is_some_and(|result| result.name == metric.name && result.phase != "Error")
            });
        for (verb, condition) in metric
            .iter()
            .flat_map(|metric| [("passes", &metric.success_condition), ("fails", &metric.failure_condition)])
        {
            if !condition.is_empty() {
                detail += &format!("; it {verb} if {condition}");
            }
        }
        is_terminal_phase(&self.status.phase).then(|| Analysis {
            name: self.metadata.name.clone(),
            result: self.status.phase.clone(),
            since: self.metadata.creation_timestamp.unwrap_or_default(),
            detail,
            values: self
                .status
                .metric_results
                .iter()
                .filter_map(|result| Some((&result.name, &result.measurements.last()?.value)))
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        })
    }
}

impl ApiObject for AnalysisRun {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Object(Object::Other(self))
    }
}
