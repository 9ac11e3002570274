//! Argo Experiments.

use super::{
    EXPERIMENT,
    analysis_run::{AnalysisActivity, AnalysisRun, is_terminal_phase},
};
use crate::{
    kubernetes::{
        decoding::{ApiObject, IgnoredField, IntOrString, Meta, ObjectBody, ObjectHeader},
        redaction::RedactedMessage,
        workloads::{Context, Object},
    },
    model::{Analysis, CompactString, Labels, Time},
};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Experiment {
    pub metadata: Meta<IgnoredField>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Spec {
    duration: Option<IntOrString>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: CompactString,
    message: RedactedMessage,
    available_at: Option<Time>,
}

impl Experiment {
    pub fn get_activity(&self, context: &Context) -> AnalysisActivity {
        let (Some(available_at), false) = (self.status.available_at, is_terminal_phase(&self.status.phase)) else {
            let duration_and_start =
                self.spec.duration.as_ref().and_then(IntOrString::to_duration).zip(self.status.available_at);
            return AnalysisActivity::Idle(
                duration_and_start
                    .map(|(duration, available_at)| available_at + duration)
                    .filter(|end| *end <= context.now),
            );
        };
        let mut until =
            self.spec.duration.as_ref().and_then(IntOrString::to_duration).map(|duration| available_at + duration);
        for id in context.objects.get_children(&EXPERIMENT.to_object_ref(self.metadata.name.clone())) {
            let Some(run) = context.get_other_object::<AnalysisRun>(id) else { continue };
            match run.get_activity(context) {
                AnalysisActivity::Running(end) => until = until.map(|until| until.max(end)),
                blocked @ (AnalysisActivity::CannotRun(_) | AnalysisActivity::Unbounded(_)) => return blocked,
                AnalysisActivity::Idle(_) => {}
            }
        }
        until.map_or_else(|| AnalysisActivity::Unbounded("it has no duration".into()), AnalysisActivity::Running)
    }

    pub fn to_analysis(&self) -> Option<Analysis> {
        is_terminal_phase(&self.status.phase).then(|| Analysis {
            values: Labels::default(),
            name: self.metadata.name.clone(),
            result: self.status.phase.clone(),
            since: self.metadata.creation_timestamp.unwrap_or_default(),
            detail: self.status.message.to_string(),
        })
    }
}

impl ApiObject for Experiment {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Object(Object::Other(self))
    }
}
