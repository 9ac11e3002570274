//! History is not deleted for an unrelated reason, and a response says what it is missing.

use crate::{
    archive::{UNLIMITED_RETENTION, export_store, import_store, unpack_fixture},
    releases::{open_snapshot, write_days},
    support::{store::*, *},
};
use rollout_audit::{
    model::{ApiResource, Kind, KindInfo, Record, RecordPayload, Release, Time, TimeDelta},
    query::{FindingsRequest, ReleasesRequest, ReportRequest},
    store::{Log, Retention},
};
use std::{fs, path::Path};

fn query_store(directory: &Path, arguments: &str) -> CommandOutput {
    run(build_audit_command().args(arguments.split(' ')).arg("--data-dir").arg(directory))
}

#[test]
fn an_unrelated_file_in_the_data_directory_does_not_count_towards_the_size_limit() {
    let directory = tempfile::tempdir().unwrap();
    let records = write_history(directory.path());
    for name in ["backup.tar", "chunks/backup.tar"] {
        fs::File::create(directory.path().join(name)).unwrap().set_len(1100 << 20).unwrap();
    }
    Log::open(directory.path(), Retention::default()).unwrap().log.close(None);
    assert_eq!(read_stored_records(directory.path()), records);
}

#[test]
fn a_report_after_retention_counts_only_the_period_in_its_heading_and_says_so() {
    let directory = tempfile::tempdir().unwrap();
    write_days(directory.path(), 80, UNLIMITED_RETENTION);
    // The history spans 158 days. Its first chunks expire, while the index that covers them stays.
    let retention = Retention { max_age: TimeDelta::hours(150 * 24), ..UNLIMITED_RETENTION };
    Log::open(directory.path(), retention).unwrap().log.close(None);
    let (snapshot, since) = (open_snapshot(directory.path()), Some("200d".to_owned()));
    let report = snapshot.build_report(&ReportRequest { since: since.clone(), ..Default::default() }).unwrap();
    let releases = snapshot.list_releases(&ReleasesRequest { since: since.clone(), ..Default::default() }).unwrap();
    let query = FindingsRequest { since, all: true, ..Default::default() };
    let in_period = releases.body.releases.iter().filter(|entry| entry.release.started_at >= report.body.since);
    assert_eq!(report.body.total.releases as usize, in_period.count());
    assert!(releases.body.releases.len() > report.body.total.releases as usize, "the index must outlast some chunks");
    for warnings in [report.warnings, releases.warnings, snapshot.list_findings(&query).unwrap().warnings] {
        assert!(warnings.iter().any(|warning| warning.contains("has expired")), "{warnings:?}");
    }
}

#[test]
fn stored_records_that_cannot_be_decoded_are_counted_in_a_warning() {
    const UNKNOWN_KIND: Kind =
        Kind(&KindInfo::new("Future", ApiResource { group: "", versions: &[], kind: "", plural: "", short_name: "" }));
    let directory = tempfile::tempdir().unwrap();
    let (log, now) = (Log::open(directory.path(), Retention::default()).unwrap().log, Time::now());
    for (index, kind) in
        [UNKNOWN_KIND, rollout_audit::kubernetes::workloads::builtin::DEPLOYMENT, UNKNOWN_KIND].into_iter().enumerate()
    {
        let payload = RecordPayload::Release(Box::new(Release {
            started_at: now - TimeDelta::mins(index as i64),
            ..Release::default()
        }));
        log.append(&Record {
            key: Some(kind.to_object_ref("web").to_workload_key("shop")),
            payload,
            ..build_event_record(0, now)
        });
    }
    log.close(Some(&Default::default()));
    for command in ["report", "releases"] {
        let output = query_store(directory.path(), command);
        assert!(output.code == 0 && output.stderr.contains("skipped 2 records in the store"), "{}", output.stderr);
    }
}

#[test]
fn an_export_of_a_format_1_store_keeps_the_images() {
    let (original, copy) = (unpack_fixture(1), tempfile::tempdir().unwrap());
    import_store(export_store(original.path()), copy.path()).assert_success();
    let list_images = |directory: &Path| {
        Vec::from_iter(
            query_store(directory, "list -o json").parse_json_array().into_iter().map(|row| row["images"].clone()),
        )
    };
    assert!(list_images(original.path()).iter().all(|images| images[0].is_string()));
    assert_eq!(list_images(copy.path()), list_images(original.path()));
}

#[test]
fn credentials_that_an_earlier_release_stored_are_redacted_when_read() {
    let add_credentials = |text: &str| {
        text.replace("localhost/app:v2", &format!("ci:{SECRET}@localhost/app:v2"))
            .replace("more replicas need", &format!("login as admin:{SECRET} need"))
    };
    let directory = unpack_fixture(1);
    let exported = add_credentials(&export_store(directory.path()));
    let checkpoint =
        zstd::decode_all(&*fs::read(get_repository_root().join("tests/stores/1/checkpoint")).unwrap()).unwrap();
    let checkpoint = add_credentials(&String::from_utf8(checkpoint).unwrap());
    assert!(exported.contains(SECRET) && checkpoint.contains(SECRET));
    fs::write(directory.path().join("checkpoint"), zstd::encode_all(checkpoint.as_bytes(), 1).unwrap()).unwrap();
    let from_records = |arguments: &str| {
        run_with_input(build_audit_command().args(arguments.split(' ')).args(["--from", "-"]), &*exported)
    };
    for output in [
        query_store(directory.path(), "list -o json"),
        from_records("timeline gateway -o json"),
        from_records("releases"),
    ] {
        let text = output.assert_success();
        assert!(text.contains("localhost/app:v2") && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn commands_that_an_earlier_release_stored_without_their_cluster_are_not_printed() {
    for format in [1, 2] {
        let text = query_store(unpack_fixture(format).path(), "findings").assert_success();
        assert!(text.contains("NOT-SERVING") && !text.contains("rollout undo"), "{text}");
    }
}
