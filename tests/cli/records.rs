//! Exported records as input: wrapped by a log store, shuffled, duplicated, and from two replicas.

use crate::support::*;
use rollout_audit::{
    model::{Record, TimeDelta, json},
    pipeline::replay,
    query::TimelineEntry,
    source::InputFile,
};
use serde_json::{Value, json};

/// Exports the records of a daemon whose events arrive `delay_ms` late, keeping only those in `percent_range`.
fn export_records(cluster: &str, store: &str, delay_ms: i64, percent_range: std::ops::Range<usize>) -> Vec<String> {
    let InputFile::Recording(lines) = InputFile::open(get_recording_path("deployment-nine-releases").as_ref()).unwrap()
    else {
        panic!("no recording")
    };
    let pipeline = store::create_memory_pipeline();
    replay(
        &pipeline,
        lines.map(|line| line.map(|(time, observation)| (time + TimeDelta(delay_ms), observation))),
        None,
    )
    .unwrap();
    let records: Vec<_> =
        pipeline.log.records_after(0).filter(|record| !record.payload.record_type().is_private()).collect();
    let line = |record: &Record| {
        json::to_line(&TimelineEntry {
            cluster: Some(cluster.into()),
            store: Some(store.into()),
            ..record.clone().into()
        })
    };
    records[records.len() * percent_range.start / 100..records.len() * percent_range.end / 100]
        .iter()
        .map(line)
        .collect()
}

fn query_input(args: &str, input: impl Into<Vec<u8>>) -> CommandOutput {
    run_with_input(build_audit_command().args(args.split(' ')).args(["--from", "-"]), input)
}

fn get_release_counts(input: impl Into<Vec<u8>>) -> [Value; 3] {
    let report: Value = serde_json::from_str(&query_input("report -o json", input).assert_success()).unwrap();
    ["releases", "failed", "good"].map(|name| report[name].clone())
}

#[test]
fn a_log_store_response_gives_the_same_metrics_as_the_daemon() {
    let lines = export_records("eu", "a", 0, 0..100);
    let mut duplicated = [lines.clone(), lines.clone()].concat();
    store::create_seeded_rng(1).shuffle(&mut duplicated);
    let wrapped = |wrap: fn(&String) -> Value| Vec::from_iter(duplicated.iter().map(wrap));
    let as_lines = |values: Vec<Value>| values.iter().map(|value| format!("{value}\r\n")).collect::<String>();
    let responses = [
        lines.join("\n"),
        as_lines(wrapped(|line| json!({"record": line}))),
        as_lines(wrapped(|line| json!({"Body": "words", "LogAttributes": {"rollout.record.json": line}}))),
        format!("{:#}", json!({"data": {"result": [{"stream": {}, "values": wrapped(|line| json!(["1", line]))}]}})),
    ];
    for response in responses {
        assert_eq!(get_release_counts(response), [9, 3, 5]);
    }
}

#[test]
fn undecodable_lines_are_skipped_and_counted() {
    let lines = export_records("eu", "a", 0, 0..100);
    let unknown_type = lines[5].replace(r#""type":""#, r#""type":"future-"#);
    let unknown_kind =
        lines.iter().find(|line| line.contains(r#""type":"release""#)).unwrap().replace("Deployment", "Future");
    let input =
        [&lines[..9], &[unknown_type, unknown_kind], &lines[9..], &[lines[0][..40].to_owned()]].concat().join("\n");
    assert_eq!(get_release_counts(&*input), [9, 3, 5]);
    let directory = tempfile::tempdir().unwrap();
    let import =
        run_with_input(build_audit_command().args(["import", "-", "--data-dir"]).arg(directory.path()), &*input);
    for output in [query_input("report", &*input), import] {
        assert!(
            output.code == 0
                && output.stderr.contains("skipped 3 records that cannot be decoded, the first at line 10"),
            "{}",
            output.stderr
        );
    }
    let compressed = zstd::encode_all(lines.join("\n").repeat(20).as_bytes(), 1).unwrap();
    let output = query_input("report", &compressed[..compressed.len() - 10]);
    assert!(output.code == 0 && output.stderr.contains("truncated"), "{}", output.stderr);
    query_input("report", &lines[0][..lines[0].len() - 1]).assert_usage_error(&["line 1 is not a record"]);
}

/// The records of a daemon that was not running between the given percentages of the recording's lines.
fn export_with_downtime(store: &str, delay: i64, downtime: std::ops::Range<usize>) -> Vec<String> {
    let text = read_recording_text("deployment-nine-releases");
    let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (stop, restart) = (events.len() * downtime.start / 100, events.len() * downtime.end / 100);
    let latest = std::collections::BTreeMap::from_iter(
        events[..restart].iter().map(|event| (event["object"]["metadata"]["uid"].to_string(), event)),
    );
    let listed = latest.into_values().filter(|event| event["type"] != "DELETED");
    let listed =
        listed.map(|event| json!({"time": events[restart]["time"], "type": "ADDED", "object": event["object"]}));
    let directory = tempfile::tempdir().unwrap();
    for segment in [events[..stop].to_vec(), listed.chain(events[restart..].iter().cloned()).collect()] {
        let lines = String::from_iter(segment.iter().map(|event| format!("{event}\n")));
        let pipeline = store::open_disk_pipeline(directory.path(), Default::default());
        let InputFile::Recording(recording) = InputFile::read(std::io::Cursor::new(lines), "test").unwrap() else {
            panic!("not a recording")
        };
        replay(
            &pipeline,
            recording.map(|line| line.map(|(time, observation)| (time + TimeDelta(delay), observation))),
            None,
        )
        .unwrap();
        pipeline.log.close(Some(pipeline.lock_engine().projection()));
    }
    let records = store::read_stored_records(directory.path())
        .into_iter()
        .filter(|record| !record.payload.record_type().is_private());
    records
        .map(|record| {
            json::to_line(&TimelineEntry { cluster: Some("eu".into()), store: Some(store.into()), ..record.into() })
        })
        .collect()
}

#[test]
fn only_the_release_and_gap_records_of_two_replicas_give_each_release_once() {
    let is_selected =
        |line: &String| ["release", "gap"].iter().any(|name| line.contains(&format!(r#""type":"{name}""#)));
    for start in (10..80).step_by(7) {
        let (interrupted, continuous) =
            (export_with_downtime("a", 0, start..start + 15), export_records("eu", "b", 7, 0..100));
        let lines = Vec::from_iter(interrupted.into_iter().chain(continuous).filter(is_selected));
        assert_eq!(get_release_counts(lines.join("\n")), [9, 3, 5], "downtime from {start}%");
    }
}

#[test]
fn a_gap_in_the_period_is_reported_and_no_release_takes_zero_seconds() {
    let input = export_with_downtime("a", 0, 10..25).join("\n");
    for query in ["report", "releases", "findings --all"] {
        assert!(query_input(query, &*input).stderr.contains("the cluster was not watched in full for"), "{query}");
        assert!(!query_input(&format!("{query} --since 10s"), &*input).stderr.contains("not watched"), "{query}");
    }
    let table = query_input("releases -o csv", &*input).assert_success();
    assert!(table.lines().count() > 5 && !table.contains(",good,0"), "{table}");
}

#[test]
fn two_replicas_count_once_wherever_one_ends_or_begins() {
    for percent in (0..=100).step_by(3) {
        let one_stops = [export_records("eu", "a", 0, 0..percent), export_records("eu", "b", 7, 0..100)].concat();
        let failover =
            [export_records("eu", "a", 7, 0..(percent + 10).min(100)), export_records("eu", "b", 0, percent..100)]
                .concat();
        [one_stops, failover]
            .iter()
            .for_each(|lines| assert_eq!(get_release_counts(lines.join("\n")), [9, 3, 5], "{percent}"));
    }
}

#[test]
fn clusters_stay_apart_and_one_can_be_imported() {
    let combined = [
        export_records("eu", "a", 0, 0..100),
        export_records("us", "b", 0, 0..100),
        export_records("us", "c", 5, 0..100),
    ]
    .concat()
    .join("\n");
    assert_eq!(get_release_counts(&*combined), [18, 6, 10]);
    let rows = query_input("list --image app -o json", &*combined).parse_json_array();
    assert_eq!([&rows[0]["cluster"], &rows[1]["cluster"]], ["eu", "us"]);
    query_input("list --context asia", &*combined).assert_usage_error(&["no records of asia, only of eu, us"]);

    let dir = tempfile::tempdir().unwrap();
    let import = |args: &[&str]| {
        run_with_input(build_audit_command().args(["import", "-", "--data-dir"]).arg(dir.path()).args(args), &*combined)
    };
    import(&[]).assert_usage_error(&["choose one with --context: eu, us"]);
    import(&["--context", "us"]).assert_success();
    assert_eq!(
        run(build_audit_command().args(["releases", "-o", "json", "--data-dir"]).arg(dir.path())).parse_json_array(),
        query_input("releases -o json --context us", combined).parse_json_array()
    );
}
