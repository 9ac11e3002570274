//! Replays recordings of real controllers, and compares the findings with each `.expected.json`.

use crate::{cases::assert_as_expected, support::*};
use rollout_audit::model::{CommandTarget, ShellCommand, Time};
use serde_json::Value;

pub fn read_expectations(name: &str) -> Value {
    serde_json::from_reader(
        std::fs::File::open(get_recording_path(name).replace(".jsonl.zst", ".expected.json")).unwrap(),
    )
    .unwrap()
}

pub fn query_recording(name: &str, args: &[&str]) -> CommandOutput {
    run(build_audit_command().args(args).args(["--from", &get_recording_path(name)]))
}

#[test]
fn every_recording_gives_its_findings_once_in_time_and_no_others() {
    check_each(list_all_recordings(), |name| {
        assert_as_expected(
            &name,
            &read_expectations(&name),
            &query_recording(&name, &["findings", "--all", "-o", "json"]).parse_json_array(),
        );
    });
}

#[test]
fn every_timeline_matches_its_snapshot() {
    check_each(list_scenario_recordings(), |name| {
        let workloads = query_recording(&name, &["list", "-o", "json"]).parse_json_array();
        let timelines = workloads
            .iter()
            .take(3)
            .map(|row| query_recording(&name, &["timeline", row["name"].as_str().unwrap()]).assert_success());
        let text = [query_recording(&name, &["timeline"]).assert_success()]
            .into_iter()
            .chain(timelines)
            .collect::<Vec<_>>()
            .join("\n\n");
        insta::assert_snapshot!(name.as_str(), text);
    });
}

#[test]
fn in_mid_incident_the_verdict_comes_first() {
    let at = |args: &[&str]| {
        query_recording("argo-stuck-abort-ignored", &[args, &["--until", "2027-01-02T17:39:50Z"]].concat())
            .assert_success()
    };
    insta::assert_snapshot!(
        "mid-incident",
        [at(&["timeline", "proxy"]), at(&["findings"]), at(&["timeline", "proxy", "-o", "markdown"])].join("\n\n")
    );
}

#[test]
fn one_application_is_found_by_any_of_its_names() {
    let timeline = |name: &str| query_recording("flagger-promotion-outage", &["timeline", name]).assert_success();
    for alias in ["cart-primary", "deploy/cart", "canaries.flagger.app/cart", "shop/cart"] {
        assert_eq!(timeline(alias), timeline("cart"), "{alias}");
    }
    assert!(
        query_recording("flagger-deleted-leaves-nothing", &["timeline", "canary/portal"])
            .assert_success()
            .contains("Canary/portal deleted")
    );
    assert!(query_recording("quiet-autoscale-and-drain", &["timeline", "basket"]).assert_success().contains("DELETED"));
}

#[test]
fn periods_revisions_and_labels_filter_a_response() {
    let revisions = |args: &[&str]| {
        let records =
            query_recording("quiet-builtin", &[&["timeline", "-o", "json"], args].concat()).parse_json_array();
        let started = records.iter().filter(|record| record["type"] == "attempt" && record["event"] == "started");
        started
            .map(|record| {
                format!("{} {}", record["workload"]["name"].as_str().unwrap(), record["revision"].as_str().unwrap())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(revisions(&["api", "--revision", "3"]), ["api 3"]);
    assert_eq!(revisions(&["--since", "2027-01-02T17:03:00Z", "--until", "2027-01-02T17:05:00Z"]), ["api 3", "api 4"]);
    assert_eq!(revisions(&["-l", "team=nobody"]), [""; 0]);
    query_recording("quiet-builtin", &["timeline", "api", "--revision", "99"])
        .assert_usage_error(&["no revision \"99\""]);
}

#[test]
fn a_redacted_recording_replays_to_the_same_findings_and_nothing_leaks() {
    check_each(list_all_recordings(), |name| {
        let redacted = query_recording(&name, &["record"]).assert_success();
        let replayed = run_with_input(
            build_audit_command().args(["findings", "--all", "-o", "json", "--from", "-"]),
            redacted.clone(),
        );
        assert_eq!(
            replayed.parse_json_array(),
            query_recording(&name, &["findings", "--all", "-o", "json"]).parse_json_array(),
            "{name}"
        );
        let rows = query_recording(&name, &["list", "-o", "json"]).parse_json_array();
        let timelines = rows.iter().take(2).map(|row| {
            query_recording(&name, &["timeline", row["name"].as_str().unwrap(), "-o", "json"]).assert_success()
        });
        for text in timelines.chain([redacted, replayed.stdout]) {
            assert!(
                ![SECRET, "DATABASE_URL is not set"].iter().any(|sensitive_text| text.contains(sensitive_text)),
                "{name}"
            );
        }
    });
}

#[test]
fn a_successful_rollback_is_not_advised_again() {
    let at = |args: &[&str]| {
        query_recording("flagger-controller-down", &[args, &["--until", "2027-01-02T17:55:40Z"]].concat())
    };
    for format in ["text", "markdown"] {
        let timeline = at(&["timeline", "flagger", "-o", format]).assert_success();
        assert!(timeline.contains("it has cleared") && !timeline.contains("rollout undo"), "{timeline}");
    }
    let find_outage = |output: CommandOutput| {
        output.parse_json_array().into_iter().find(|finding| finding["kind"] == "not-serving").unwrap()
    };
    let (open, resolved) = (
        find_outage(at(&["findings", "-o", "json"])),
        find_outage(query_recording("flagger-controller-down", &["findings", "--all", "-o", "json"])),
    );
    assert!(open["resolved_at"].is_null());
    assert_eq!(open["cleared_at"], resolved["cleared_at"]);
    assert_eq!((parse_time(&resolved["resolved_at"]) - parse_time(&resolved["cleared_at"])).as_seconds(), 60.0);
}

#[test]
fn findings_until_a_time_are_those_that_were_open_then() {
    // With a relative `--until`, the replay runs to its end, so the query sees the same state as in a daemon.
    let list_open_findings = |until: &str| {
        summarize_findings(
            &query_recording("argo-stuck-abort-ignored", &["findings", "-o", "json", "--until", until])
                .parse_json_array(),
        )
    };
    let end: Value =
        serde_json::from_str(read_recording_text("argo-stuck-abort-ignored").lines().last().unwrap()).unwrap();
    let absolute_time = "2027-01-02T17:37:00Z";
    let relative_time = format!("{}ms", (parse_time(&end["time"]) - absolute_time.parse::<Time>().unwrap()).0);
    assert_eq!(list_open_findings(absolute_time), ["revision-failing proxy image-pull", "stuck proxy image-pull"]);
    assert_eq!(list_open_findings(&relative_time), list_open_findings(absolute_time));
    query_recording("argo-stuck-abort-ignored", &["timeline", "--since", "1m", "--until", "2h"])
        .assert_usage_error(&["swap"]);
}

#[test]
fn redacting_keeps_only_the_namespaces_that_are_named() {
    let redacted = query_recording("flagger-upgrade-storm", &["record", "-n", "flagger-system"]).assert_success();
    assert!(!redacted.contains("fleet"));
    let rows =
        run_with_input(build_audit_command().args(["list", "-o", "json", "--from", "-"]), redacted).parse_json_array();
    assert_eq!(rows.iter().map(|row| &row["name"]).collect::<Vec<_>>(), ["flagger"]);
}

#[test]
fn check_fails_even_if_stdout_is_closed() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = build_audit_command()
        .args(["check", "--from", &get_recording_path("argo-timeout-leftover")])
        .stdout(writer)
        .status();
    assert_eq!(status.unwrap().code(), Some(1));
}

#[test]
fn a_step_stays_until_it_has_been_done() {
    for (name, remaining_step) in [
        ("advice-argo-abort-then-revert-in-git", "in Git"),
        ("advice-argo-unready-after-promotion", "promote web --full"),
        ("advice-flagger-primary-first", "rollout undo deployment/web "),
        ("advice-flagger-target-first", "rollout undo deployment/web-primary "),
    ] {
        let last_step = read_expectations(name)["steps"].as_array().unwrap().last().unwrap().clone();
        let text =
            query_recording(name, &["findings", "--until", last_step["time"].as_str().unwrap()]).assert_success();
        assert!(text.contains(remaining_step) && !text.contains("it has cleared"), "{name}: {text}");
    }
}

#[test]
fn once_both_deployments_of_a_canary_are_back_nothing_is_open_and_the_release_has_recovered() {
    for name in ["unready-after-promotion", "primary-first", "target-first", "failed-promotion"]
        .map(|name| format!("advice-flagger-{name}"))
    {
        assert_eq!(
            summarize_findings(&query_recording(&name, &["findings", "-o", "json"]).parse_json_array()),
            [""; 0],
            "{name}"
        );
        let releases = query_recording(&name, &["releases", "-o", "json"]).parse_json_array();
        assert!(releases.last().unwrap()["failure"]["recovered_at"].is_string(), "{name}");
        // `check` has only the last version of each object.
        let events = store::read_recording_events(&name);
        let dump = String::from_iter(
            events
                .iter()
                .map(|event| format!("{}\n", serde_json::json!({"type": event["type"], "object": event["object"]}))),
        );
        let end = events.last().unwrap()["time"].as_str().unwrap();
        run_with_input(build_audit_command().args(["check", "--from", "-", "--at", end]), dump).assert_success();
    }
}

#[test]
fn a_release_that_flagger_fails_for_its_unready_primary_is_not_left_pending() {
    let name = "advice-flagger-primary-unready";
    let recovery_time = read_expectations(name)["steps"][2]["time"].clone();
    let records = query_recording(name, &["timeline", "web", "-o", "json", "--until", recovery_time.as_str().unwrap()])
        .parse_json_array();
    let release = records.iter().rfind(|record| record["type"] == "release").unwrap();
    assert_eq!([&release["images"][0], &release["result"]], ["localhost/app:v2", "failed"]);
}

#[test]
fn the_commands_that_were_run_against_the_real_controllers_are_still_the_advice() {
    let mut step_count = 0;
    check_each(list_all_recordings(), |name| {
        for step in
            read_expectations(&name)["steps"].as_array().unwrap().iter().filter(|step| step["commands"].is_array())
        {
            // At some time within that second, the finding was open and the first command had not run yet.
            let timestamps = [0, 1]
                .map(|second| (parse_time(&step["time"]) + rollout_audit::model::TimeDelta::secs(second)).to_string());
            let findings = timestamps
                .map(|until| query_recording(&name, &["findings", "-o", "json", "--until", &until]).parse_json_array())
                .concat();
            let advised: Vec<_> = findings
                .iter()
                .flat_map(|finding| finding["steps"].as_array().unwrap())
                .filter_map(|step| serde_json::from_value::<ShellCommand>(step["segments"].clone()).ok())
                .map(|command| command.render(&CommandTarget { is_verified: true, ..CommandTarget::default() }))
                .collect();
            // The recorded commands omit the flags that select the cluster, and some omit a leading check.
            // The order of flags is irrelevant.
            let to_token_set =
                |command: &str| command.split(' ').map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
            let is_advised = |executed_command: &str| {
                let mut variants = advised.iter().flat_map(|command| [command, command.rsplit("&& ").next().unwrap()]);
                variants.any(|command| to_token_set(command) == to_token_set(executed_command))
            };
            assert!(
                step["commands"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|executed_command| is_advised(executed_command.as_str().unwrap())),
                "{name}: {advised:?}"
            );
            step_count += 1;
        }
    });
    assert!(step_count >= 24);
}
