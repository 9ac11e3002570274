//! Any `--from` input is either rejected, or evaluated and rendered without terminal control characters.
#![no_main]

use rollout_audit::{
    engine::Engine,
    model::TimeDelta,
    pipeline::{Pipeline, replay},
    projection::StateProjection,
    query::{FindingsRequest, Snapshot, TimelineRequest},
    render::text,
    source::{InputFile, Watch},
    store::Log,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let pipeline = |engine| Pipeline::new(engine, Log::in_memory(), String::new());
    let pipeline = match InputFile::read(std::io::Cursor::new(bytes.to_vec()), "it") {
        Err(_) => return,
        Ok(InputFile::History(history)) => return drop(rollout_audit::source::merge_histories(history)),
        Ok(InputFile::Recording(recording)) => {
            let pipeline =
                pipeline(Engine::new(Default::default(), recording.watches.clone(), StateProjection::default(), None));
            let _ = replay(&pipeline, recording, None);
            pipeline
        }
        Ok(InputFile::Dump(dump)) => {
            let (pipeline, mut observations) =
                (pipeline(Engine::for_snapshot(Default::default(), Watch::for_namespaces(&[]))), Vec::new());
            let policy = rollout_audit::kubernetes::redaction::RedactionPolicy::new([0; 16], &[]);
            let Ok(contents) = dump.read(&policy, |observation| observations.push(observation)) else { return };
            let evaluation_time = contents.latest_creation_time.unwrap_or_default() + TimeDelta::mins(20);
            let _ = replay(
                &pipeline,
                observations.into_iter().map(|observation| Ok::<_, ()>((evaluation_time, observation))),
                None,
            );
            pipeline
        }
    };
    let (snapshot, findings_request) =
        (Snapshot::from_pipeline(&pipeline), FindingsRequest { all: true, ..Default::default() });
    let list = snapshot.list_workloads(&Default::default()).unwrap();
    let mut rendered =
        text::render_workloads(&list) + &text::render_findings(&snapshot.list_findings(&findings_request).unwrap());
    for row in &list.body.workloads {
        let timeline_request = TimelineRequest { name: Some(row.name.to_string()), all: true, ..Default::default() };
        rendered
            .extend(snapshot.get_timeline(&timeline_request).map(|timeline| text::render_timeline(&timeline, true)));
    }
    assert!(!rendered.contains(['\r', '\u{7}', '\u{9b}', '\u{202e}']));
});
