//! The Prometheus rule for each finding, from which `alerts/findings.rules.yaml` is generated.

use crate::detect::{DETECTORS, Detector};

const FILE_HEADER: &str = r#"# Generated from src/export/rules.rs. Use these rules or --alertmanager, not both: each would page.
# The severity label comes from the daemon, so its config applies here too.
#
# An alert starts when a daemon sees its finding hold. It goes on while the finding is open on a daemon that can see,
# or on any if none can; and for 15 minutes if all are away. So neither a restart nor a blind replica pages again.
groups:
  - name: rollout-audit.findings
    rules:
"#;

/// Labels excluded from an alert's identity: scrape target labels, and labels that may change while it is open.
const NON_IDENTITY_LABELS: &str =
    "alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service";

const RULE_TEMPLATE: &str = r#"      - alert: <alert>
        expr: |
          group without (<not identity>) (
            rollout_audit_findings_firing{finding="<kind>"}
            or (
              ALERTS{alertname="<alert>"}
              and ignoring (<not identity>) (
                rollout_audit_findings_open{finding="<kind>", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="<alert>"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}<headline>
          description: >-
            <matters>
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,<same workload>})" $labels.finding <its labels> | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{<same workload>})" <its labels> | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#<kind>
"#;

fn render_rule(Detector { kind, runbook, .. }: &Detector) -> String {
    let substitutions = [
        ("<alert>", &*kind.alert_name()),
        ("<kind>", kind.name()),
        ("<headline>", runbook.headline),
        ("<matters>", runbook.impact),
        ("<not identity>", NON_IDENTITY_LABELS),
        ("<same workload>", "cluster=%q,namespace=%q,workload_kind=%q,workload=%q"),
        ("<its labels>", "$labels.cluster $labels.namespace $labels.workload_kind $labels.workload"),
    ];
    substitutions.iter().fold(RULE_TEMPLATE.into(), |rendered, (placeholder, text)| rendered.replace(placeholder, text))
}

pub fn render_rules_file() -> String {
    DETECTORS.iter().fold(FILE_HEADER.into(), |file, detector| file + &render_rule(detector))
}
