//! Records changes of the pod template, and of the other inputs of a rollout.

use super::{journal::RecordWriter, scope::WorkloadScope};
use crate::{
    kubernetes::workloads::Report,
    model::{Change, FieldChange, Labels, ObjectRef, RecordPayload, SETTLE_DELAY, Template},
};

/// A change record lists at most this many fields, and counts the rest in `omitted_field_count`.
const MAX_RECORDED_FIELDS: usize = 40;

/// Records a template change. Returns the current template if the private state does not have it yet.
pub fn record_template_change(scope: &WorkloadScope, writer: &mut RecordWriter) -> Option<Template> {
    let (id, source) = scope.get_template_source()?;
    let template = source.template().map(|template| &template.fields).filter(|template| !template.is_empty())?;
    match &writer.state().object.private_state.template {
        Some(previous) if previous.is_same_allocation(template) => return None,
        Some(previous) if previous == template => {
            writer.share_template(template);
            return None;
        }
        Some(previous) => record_change(scope, writer, id, template.diff_from(previous)),
        None => {}
    }
    Some(template.clone())
}

/// Records and returns the differences between the current inputs and those of the last attempt.
pub fn record_input_changes(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report) -> Vec<FieldChange> {
    let Some((previous, current)) = writer.state().object.private_state.inputs.as_ref().zip(report.inputs.as_ref())
    else {
        return Vec::new();
    };
    let fields = FieldChange::diff_inputs(previous, current);
    record_change(scope, writer, scope.key.workload.clone(), fields.clone());
    fields
}

fn record_change(scope: &WorkloadScope, writer: &mut RecordWriter, object: ObjectRef, mut fields: Vec<FieldChange>) {
    if fields.is_empty() {
        return;
    }
    let more_fields = fields.len().saturating_sub(MAX_RECORDED_FIELDS);
    fields.truncate(MAX_RECORDED_FIELDS);
    let mut change = Change {
        fields,
        omitted_field_count: more_fields,
        object,
        manager: None,
        written_at: None,
        app: None,
        annotations: Labels::default(),
    };
    // The field manager of a tracked ConfigMap is not observed.
    if let Some((_, source)) = scope.get_template_source().filter(|(id, _)| *id == change.object) {
        change.annotations = scope.collect_annotations();
        change.manager = source.meta().find_template_writer().map(|writer| writer.manager.clone());
        // A write that only removes fields leaves the time of an earlier write in `managedFields`.
        let previous_start = writer.state().attempt.as_ref().map(|attempt| attempt.started_at);
        change.written_at = source
            .meta()
            .get_template_write_time()
            .filter(|time| Some(*time) > previous_start || (!scope.inferred && scope.now - *time <= SETTLE_DELAY));
        change.app = writer.state().object.profile.app.clone();
    }
    writer.record(RecordPayload::Change(Box::new(change)));
}
