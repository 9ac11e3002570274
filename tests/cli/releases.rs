//! Releases, their delivery metrics and their diffs, on recordings of real controllers.

use crate::{
    recordings::{query_recording, read_expectations},
    support::*,
};
use serde_json::{Value, json};

const NINE_RELEASES: &str = "deployment-nine-releases";

fn list_results(releases: &[Value], workload: &str) -> Value {
    releases
        .iter()
        .filter(|release| release["workload"]["name"] == workload)
        .map(|release| release["result"].clone())
        .collect()
}

fn parse_json_object(output: CommandOutput) -> Value {
    serde_json::from_str(&output.assert_success()).unwrap()
}

/// The recording, with each Deployment changed by `edit`.
fn edit_deployments(name: &str, edit: impl Fn(&mut Value)) -> String {
    let line = |mut line: Value| {
        if line["object"]["kind"] == "Deployment" {
            edit(&mut line["object"]);
        }
        line.to_string() + "\n"
    };
    store::read_recording_events(name).into_iter().map(line).collect()
}

#[test]
fn every_recording_that_lists_its_releases_gives_them() {
    let mut checked_count = 0;
    check_each(list_all_recordings(), |name| {
        for (workload, expected_results) in read_expectations(&name)["releases"].as_object().into_iter().flatten() {
            let output = query_recording(&name, &["releases", "-o", "json"]);
            assert_eq!(list_results(&output.parse_json_array(), workload), *expected_results, "{name}");
            assert!(!output.stdout.contains(SECRET));
            checked_count += 1;
        }
    });
    assert!(checked_count >= 9);
}

#[test]
fn nine_releases_match_their_snapshot() {
    let queries = [
        "releases",
        "releases basket --image app:v3 -o csv",
        "report --by team",
        "report -o markdown",
        "report --by manager -o csv",
        "diff basket",
        "diff basket 6 7",
        "list --at 18:49",
        "timeline basket -o markdown --until 18:51",
    ];
    let text = queries.map(|query| {
        format!("$ {query}\n{}", query_recording(NINE_RELEASES, &Vec::from_iter(query.split(' '))).assert_success())
    });
    insta::assert_snapshot!("nine-releases", text.join("\n"));
}

#[test]
fn the_report_gives_three_failed_of_eight_and_their_recovery() {
    let report = parse_json_object(query_recording(NINE_RELEASES, &["report", "-o", "json"]));
    let metric_names =
        ["releases", "good", "failed", "replaced", "change_failure_rate", "unrecovered", "median_recovery_seconds"];
    assert_eq!(json!(metric_names.map(|name| &report[name])), json!([9, 5, 3, 1, 0.375, 0, 91.36]));
    // The last release in the period fails after `--until`.
    let partial_report = parse_json_object(query_recording(
        NINE_RELEASES,
        &["report", "--since", "18:50", "--until", "2027-01-04T18:51:30Z", "-o", "json"],
    ));
    assert_eq!(json!([partial_report["releases"], partial_report["failed"]]), json!([4, 1]));
}

#[test]
fn an_undo_of_a_rollout_shows_only_the_image_and_brings_its_commit_back() {
    let diff = parse_json_object(query_recording("releases-argo", &["diff", "web", "3", "4", "-o", "json"]));
    assert_eq!(
        diff["changes"],
        json!([{"field": "image app", "edit": "changed", "from": "localhost/app:v3", "to": "localhost/app:v2"}])
    );
    let restart_time = read_expectations("releases-argo")["steps"]
        .as_array()
        .unwrap()
        .iter()
        .find(|step| step["step"] == "restart")
        .unwrap()["time"]
        .clone();
    let count_with_commit = |commit: &str| {
        let annotation = format!("example.com/commit={commit}");
        query_recording(
            "releases-argo",
            &["list", "--annotation", &annotation, "--at", restart_time.as_str().unwrap(), "-o", "json"],
        )
        .parse_json_array()
        .len()
    };
    assert_eq!(["bbbbbbb2", "bbbbbbb", "ccccccc3"].map(count_with_commit), [1, 1, 0]);
    let timeline = query_recording("releases-argo", &["timeline", "web", "--all"]).assert_success();
    for fragment in [
        "abort requested by kubectl-argo-rollouts",
        "promote requested by kubectl-argo-rollouts",
        "rolled back by kubectl-argo-rollouts",
    ] {
        assert!(timeline.contains(fragment), "{fragment}");
    }
}

#[test]
fn a_diff_gives_the_values_and_how_the_pods_behave() {
    let diff = parse_json_object(query_recording("releases-daemonset", &["diff", "web", "-o", "json"]));
    assert_eq!(
        diff["changes"],
        json!([{"field": "memory limit app", "edit": "changed", "from": "64Mi", "to": "16Mi"}])
    );
    assert_eq!(json!([diff["from"]["oom_kills"], diff["to"]["oom_kills"], diff["to"]["restarts"]]), json!([0, 3, 3]));
    query_recording(NINE_RELEASES, &["diff", "basket", "99"]).assert_usage_error(&["no revision \"99\""]);
    query_recording("restart-meets-changed-config", &["diff", "mailer"])
        .assert_usage_error(&["no earlier good release"]);
}

#[test]
fn the_count_of_changes_is_true_however_many_there_are() {
    let recording = edit_deployments(NINE_RELEASES, |deployment| {
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["env"] =
            (0..100).map(|number| json!({"name": format!("V{number}"), "value": container["image"]})).collect();
    });
    let text = |args: &[&str]| {
        run_with_input(build_audit_command().args(args).args(["--from", "-"]), recording.clone()).assert_success()
    };
    assert!(text(&["timeline", "basket", "--revision", "2"]).contains("and 93 more"));
    assert!(text(&["diff", "basket", "1", "2"]).contains("101 changes"));
}

#[test]
fn a_relative_time_gives_what_a_replay_up_to_it_gives() {
    for name in [NINE_RELEASES, "flagger-promotion-outage", "argo-stuck-abort-ignored"] {
        let events = store::read_recording_events(name);
        let (start, end) = (store::parse_event_time(&events[0]), store::parse_event_time(events.last().unwrap()));
        for tenths in [2, 5, 8] {
            let ago = rollout_audit::model::TimeDelta((end - start).0 * tenths / 10);
            let [relative, absolute] = [format!("{}ms", ago.0), (end - ago).to_string()];
            let rows = |at: &str| query_recording(name, &["list", "-o", "json", "--at", at]).parse_json_array();
            assert_eq!(rows(&relative), rows(&absolute), "{name} {absolute}");
        }
    }
    let verdict = query_recording(NINE_RELEASES, &["timeline", "basket", "--until", "18:50"]).assert_success();
    assert!(verdict.contains("REVISION-FAILING for 64s") && !verdict.contains("Revision 8"), "{verdict}");
    query_recording(NINE_RELEASES, &["list", "--at", "18:00"]).assert_usage_error(&["the history begins at"]);
    query_recording(NINE_RELEASES, &["list", "--at", "23:00"]).assert_usage_error(&["the history ends at"]);
}

#[test]
fn a_canary_is_found_by_the_labels_of_its_deployment() {
    let rows = query_recording("releases-flagger", &["list", "-l", "tier=front", "-o", "json"]).parse_json_array();
    assert_eq!(rows.iter().map(|row| &row["kind"]).collect::<Vec<_>>(), ["Canary"]);
    assert_eq!(
        query_recording("releases-flagger", &["releases", "-l", "tier=front", "-o", "json"]).parse_json_array().len(),
        6
    );
}

#[test]
fn a_postmortem_keeps_the_attempt_that_began_it() {
    let postmortem = query_recording(NINE_RELEASES, &["timeline", "basket", "-o", "markdown"]).assert_success();
    assert!((1..=12).all(|revision| postmortem.contains(&format!("### Revision {revision} "))), "{postmortem}");
}
