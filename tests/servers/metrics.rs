//! The `/metrics` output, and the dashboard queries against a real Prometheus.

use crate::{
    monitoring::Prometheus,
    support::{daemon::Daemon, *},
};
use rollout_audit::{
    export::{
        Counters,
        metrics::{METRICS, PREFIX, Scrape},
    },
    model::{Labels, Time, TimeDelta},
    pipeline::replay,
    source::{InputFile, Observation},
};
use serde_json::Value;
use std::sync::Arc;

fn demo() -> Daemon {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "carryLabels: [team]").unwrap();
    let unreachable_url = format!("http://127.0.0.1:{}", find_free_port());
    Daemon::demo(&[
        "--config",
        config.path().to_str().unwrap(),
        "--cluster-name",
        "a\"b\\",
        "--alertmanager",
        &unreachable_url,
    ])
    .into_started()
}

#[test]
fn the_exposition_passes_promtool_and_has_few_series_per_workload() {
    let metrics = demo().scrape_metrics();
    let lint_output = run_with_input(build_tool_command("promtool").args(["check", "metrics"]), metrics.clone());
    assert_eq!((lint_output.code, lint_output.stdout + &lint_output.stderr), (0, String::new()));
    let workload_series = metrics
        .lines()
        .filter(|line| line.contains("workload=\"proxy\""))
        .map(|line| if line.contains("timestamp") { line.rsplit_once(' ').unwrap().0 } else { line });
    let workload_series: Vec<_> = workload_series.collect();
    assert!(workload_series.iter().filter(|line| !line.contains("_findings_")).count() <= 17);
    insta::assert_snapshot!("series-of-one-workload", workload_series.join("\n"));
}

fn collect_strings<'a>(value: &'a Value, key: &str, strings: &mut Vec<&'a str>) {
    strings.extend(value[key].as_str());
    let children = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|members| members.values()));
    children.for_each(|child| collect_strings(child, key, strings));
}

#[test]
fn every_query_of_every_dashboard_returns_data() {
    let demo = demo();
    let prometheus = Prometheus::start_scraping(&[&demo.metrics_address], None);
    for name in ["fleet", "workload", "health"] {
        let dashboard: Value = serde_json::from_slice(
            &std::fs::read(get_repository_root().join(format!("dashboards/{name}.json"))).unwrap(),
        )
        .unwrap();
        let (mut queries, mut variables) = (Vec::new(), Vec::new());
        collect_strings(&dashboard, "expr", &mut queries);
        collect_strings(&dashboard, "definition", &mut variables);
        let variables = variables
            .iter()
            .map(|query| query.trim_start_matches("label_values(").trim_end_matches(')').rsplit_once(", ").unwrap());
        let queries: Vec<_> = queries
            .into_iter()
            .map(String::from)
            .chain(variables.map(|(series, label)| format!("{series} and on ({label}) {{{label}!=\"\"}}")))
            .collect();
        assert!(queries.len() > 10);
        let namespace = if name == "workload" { "red" } else { ".*" };
        let values = [
            ("$cluster", ".*"),
            ("$namespace", namespace),
            ("$workload", "proxy"),
            ("$by", "team"),
            ("$__range_s", "3600"),
            ("$__range", "1h"),
            ("$__rate_interval", "1m"),
            ("time() - 300", "time() - 3000"),
        ];
        for query in queries {
            let query = values.iter().fold(query, |query, (variable, value)| query.replace(variable, value));
            assert!(prometheus.has_results(&query), "{name}: {query} gives {}", prometheus.query(&query));
        }
        for panel in dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
            assert!(
                panel["description"].is_string() && panel["fieldConfig"]["defaults"]["unit"].is_string(),
                "{}",
                panel["title"]
            );
        }
    }
}

#[test]
fn rules_dashboards_and_docs_name_only_declared_metrics() {
    let files = ["alerts", "dashboards", "docs", "README.md"]
        .into_iter()
        .flat_map(|path| walkdir::WalkDir::new(get_repository_root().join(path)))
        .flatten();
    let texts: Vec<_> = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
    let names = texts
        .iter()
        .flat_map(|text| text.split(PREFIX).skip(1))
        .filter_map(|suffix_text| suffix_text.split(|c: char| !c.is_ascii_lowercase() && c != '_').next());
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    assert!(names.len() > 50);
    for name in names {
        assert!(
            METRICS.iter().any(|metric| name
                .strip_prefix(metric.name)
                .is_some_and(|suffix| ["", "_sum", "_count", "_bucket"].contains(&suffix))),
            "{name}"
        );
    }
}

#[test]
fn the_documented_queries_give_three_failed_of_eight() {
    let InputFile::Recording(lines) = InputFile::open(get_recording_path("deployment-nine-releases").as_ref()).unwrap()
    else {
        panic!("no recording")
    };
    let (mut pipeline, counters, mut samples) =
        (store::create_memory_pipeline(), Arc::new(Counters::default()), Vec::new());
    pipeline.listeners.push(counters.clone());
    // The first deploy begins and ends between the first two scrapes.
    let (mut lines, mut now) = (lines.map(Result::unwrap).peekable(), "2027-01-04T18:46:10Z".parse::<Time>().unwrap());
    let time_offset = Time::now() - (now + TimeDelta::mins(12));
    while lines.peek().is_some() {
        let due_observations =
            std::iter::from_fn(|| lines.next_if(|(time, _)| *time <= now)).chain([(now, Observation::Tick)]);
        replay(&pipeline, due_observations.map(Ok::<_, ()>), None).unwrap();
        let text: String = Scrape::capture(&pipeline, &counters, &Labels::default()).into_segments().collect();
        samples.extend(
            text.lines()
                .filter(|line| line.starts_with(PREFIX))
                .map(|line| format!("{line} {}\n", (now + time_offset).0 / 1000)),
        );
        now = now + TimeDelta::secs(30);
    }
    let prometheus = Prometheus::start_backfilled(&samples.concat());
    let docs = std::fs::read_to_string(get_repository_root().join("docs/metrics.md")).unwrap();
    let run_documented_query = |name: &str| {
        let query =
            docs.lines().find_map(|line| line.strip_prefix(&format!("| {name} | `"))?.strip_suffix("` |")).unwrap();
        prometheus.query(query)["data"]["result"][0]["value"][1].as_str().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!(run_documented_query("Releases"), 8.0);
    assert!((run_documented_query("Change failure rate") - 3.0 / 8.0).abs() < 1e-9);
    assert!((run_documented_query("Time to recover") - 100.093).abs() < 0.01);
}
