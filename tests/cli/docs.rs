//! Files that are generated from the code are up to date. `UPDATE_DOCS=1` rewrites them.

use crate::support::*;
use rollout_audit::{
    detect::{DETECTORS, render_runbook_page},
    export::{metrics::render_docs_table, rules::render_rules_file},
};

#[test]
fn the_runbook_the_rules_and_the_table_of_metrics_are_current() {
    assert_generated("docs/findings.md", &render_runbook_page());
    assert_generated("alerts/findings.rules.yaml", &render_rules_file());
    use rollout_audit::{kubernetes::format_rbac_rules, model::Kind};
    assert_generated("deploy/helm/rollout-audit/rules.yaml", &format_rbac_rules(Kind::iter_watched()));
    assert_generated("deploy/helm/rollout-audit/cluster-rules.yaml", &format_rbac_rules(Kind::get_cluster_scoped()));
    let page = std::fs::read_to_string(get_repository_root().join("docs/metrics.md")).unwrap();
    assert_generated(
        "docs/metrics.md",
        &(page.split("| Metric, after").next().unwrap().to_owned() + &render_docs_table()),
    );
}

#[test]
fn explain_prints_each_runbook() {
    for detector in DETECTORS {
        let explained = run(build_audit_command().args(["explain", detector.kind.name()]))
            .assert_success()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(
            explained.contains(detector.runbook.headline)
                && detector.thresholds.iter().all(|threshold| explained.contains(threshold.help)),
            "{explained}"
        );
    }
}

#[test]
fn the_config_in_the_docs_is_valid() {
    let page = std::fs::read_to_string(get_repository_root().join("docs/configuration.md")).unwrap();
    let example = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(
        rollout_audit::config::Config::parse(example, &rollout_audit::detect::THRESHOLDS).unwrap().annotations,
        ["example.com/commit"]
    );
}
