//! Parameters of the query API that the command line does not use.

use crate::support::{store::*, *};
use rollout_audit::{
    pipeline::replay,
    query::{FindingsRequest, QueryError, ReleasesRequest, Snapshot, WorkloadsRequest},
    source::InputFile,
};

fn replay_recording(name: &str) -> Snapshot {
    let InputFile::Recording(lines) = InputFile::open(get_recording_path(name).as_ref()).unwrap() else {
        panic!("not a recording")
    };
    let pipeline = create_memory_pipeline();
    replay(&pipeline, lines, None).unwrap();
    Snapshot::from_pipeline(&pipeline)
}

#[test]
fn a_search_matches_a_tag_whole_as_the_image_filter_does() {
    let snapshot = replay_recording("deployment-nine-releases");
    let count_releases = |query: ReleasesRequest| snapshot.list_releases(&query).unwrap().body.releases.len();
    for (text, is_found) in [("app:v1", true), ("localhost/app", true), ("app:v", false)] {
        let search_count = count_releases(ReleasesRequest { search: Some(text.into()), ..Default::default() });
        assert_eq!(
            search_count,
            count_releases(ReleasesRequest { image: Some(text.into()), ..Default::default() }),
            "{text}"
        );
        assert_eq!(search_count > 0, is_found, "{text}");
    }
    let count_rows = |text: &str| {
        snapshot
            .list_workloads(&WorkloadsRequest { search: Some(text.into()), ..Default::default() })
            .unwrap()
            .body
            .counts
            .search_matches
    };
    assert_eq!([count_rows("app:"), count_rows("app:v")], [1, 0]);
}

#[test]
fn name_selects_the_findings_of_one_workload() {
    let snapshot = replay_recording("argo-already-broken");
    let find = |name: &str| snapshot.list_findings(&FindingsRequest { name: Some(name.into()), ..Default::default() });
    let response = find("frozen").unwrap().body;
    assert!(response.workloads == 1 && !response.findings.is_empty());
    assert!(response.findings.iter().all(|finding| finding.workload.as_ref().unwrap().name == "frozen"));
    assert!(matches!(find("absent"), Err(QueryError::NotFound(_))));
}

#[test]
fn a_response_that_lacks_a_field_is_reported_as_another_release() {
    use std::io::{BufRead, BufReader, Write};
    // The first release sent no counts of failed, unhealthy and unknown workloads.
    let body =
        r#"{"now":"2027-01-02T00:00:00Z","source":"a","notes":[],"blind_since":null,"findings":[],"workloads":3}"#;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    run(build_audit_command().args(["findings", "--server", &address]))
        .assert_usage_error(&["a different release", "missing field `failed`"]);
}
