//! Small generated dumps and recordings, each with its expected findings. The expectations are model-labelled.

use crate::support::*;
use serde_json::Value;

fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    let items = if list.is_null() { &[][..] } else { list.as_array().unwrap() };
    items.iter().map(|text| text.as_str().unwrap())
}

/// Each finding in `expected["must"]` opens once, kinds in `may` are also allowed, and no `next_step` contains a string
/// in `avoid`. The kind `a|b` matches either kind.
pub fn assert_as_expected(name: &str, expected: &Value, findings: &[Value]) {
    let required = expected["must"].as_array().unwrap();
    let is_kind = |expectation: &Value, finding: &Value| {
        expectation["kind"].as_str().unwrap().split('|').any(|kind| finding["kind"] == kind)
    };
    for expectation in required {
        let matches: Vec<_> = findings
            .iter()
            .filter(|finding| is_kind(expectation, finding) && finding["workload"]["name"] == expectation["workload"])
            .collect();
        let [finding] = matches[..] else { panic!("{name}: {expectation} opened {} times", matches.len()) };
        if expectation["by"].is_string() {
            assert!(
                (parse_time(&expectation["not_before"])..=parse_time(&expectation["by"]))
                    .contains(&parse_time(&finding["opened_at"])),
                "{name}: {finding}"
            );
            assert_eq!(finding["preexisting"], expectation["preexisting"] == true, "{name}: {finding}");
        }
        assert!(
            expectation["cause"].is_null() || expectation["cause"] == finding["cause"]["reason"],
            "{name}: {finding}"
        );
        assert!(expectation["blame"].is_null() || expectation["blame"] == finding["blame"], "{name}: {finding}");
        assert!(expectation["resolves"] != true || finding["resolved_at"].is_string(), "{name}: {finding}");
        assert!(expectation["clears"] != true || finding["cleared_at"].is_string(), "{name}: {finding}");
        assert!(
            iter_strings(&expectation["mentions"]).all(|text| finding.to_string().contains(text)),
            "{name}: {finding}"
        );
    }
    for finding in findings {
        let is_allowed = required.iter().any(|expectation| is_kind(expectation, finding))
            || iter_strings(&expected["may"]).any(|kind| finding["kind"] == kind);
        assert!(is_allowed, "{name}: unexpected finding: {finding}");
        assert!(
            ["summary", "impact", "next_step"]
                .iter()
                .all(|field| finding[field].as_str().is_some_and(|text| !text.is_empty())),
            "{name}: {finding}"
        );
        assert!(
            !iter_strings(&expected["avoid"]).any(|text| finding["next_step"].as_str().unwrap().contains(text)),
            "{name}: {finding}"
        );
    }
}

#[test]
fn the_first_notification_of_a_failed_promotion_blames_the_pods_and_not_the_service() {
    let records = run(build_audit_command().args([
        "timeline",
        "cart",
        "-o",
        "json",
        "--from",
        &get_recording_path("flagger-promotion-outage"),
    ]))
    .parse_json_array();
    assert!(records.iter().any(|record| record["finding"]["kind"] == "not-serving"));
    assert!(records.iter().all(|record| !record.to_string().contains("config-error")));
}

#[test]
fn every_case_gives_its_expected_findings() {
    let files =
        std::fs::read_dir(get_repository_root().join("tests/cases")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|extension| extension == "zst")).collect();
    assert!(files.len() >= 30);
    check_each(files, |file| {
        let expected_json = std::fs::read(file.with_extension("").with_extension("expected.json")).unwrap();
        let expected: Value = serde_json::from_slice(&expected_json).unwrap();
        let query = expected["at"].as_str().map_or(vec!["findings", "--all"], |at| vec!["check", "--at", at]);
        let findings =
            run(build_audit_command().args(query).args(["-o", "json", "--from"]).arg(&file)).parse_json_array();
        assert_as_expected(&file.display().to_string(), &expected, &findings);
    });
}
