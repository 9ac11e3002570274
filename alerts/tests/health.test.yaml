# In each case the trouble runs from minute 10 to minute 30.
rule_files: [../health.rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: rollout_audit_build_info{cluster="prod", instance="a"}
        values: 1x9 stale _x18 1x10
    alert_rule_test:
      - {eval_time: 14m, alertname: RolloutAuditDown, exp_alerts: []}
      - eval_time: 15m
        alertname: RolloutAuditDown
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning}
            exp_annotations:
              summary: rollout-audit is not running, or not scraped
              description: Nothing is witnessing rollouts, so no finding will be raised.
              runbook_url: docs/operations.md#gaps
      - {eval_time: 31m, alertname: RolloutAuditDown, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: rollout_audit_seeing{cluster="prod", namespace="audit", instance="a"}
        values: 1x9 0x19 1x10
      - series: rollout_audit_seeing{cluster="pair", namespace="audit", instance="a"}
        values: 1x9 0x19 1x10
      - series: rollout_audit_seeing{cluster="pair", namespace="audit", instance="b", daemon_replica="1"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 24m, alertname: RolloutAuditReplicaLost, exp_alerts: []}
      - eval_time: 25m
        alertname: RolloutAuditReplicaLost
        exp_alerts:
          - exp_labels: {cluster: pair, namespace: audit, severity: info}
            exp_annotations:
              summary: One replica of rollout-audit is down or blind
              description: Another one is at work, so nothing is missed, but there is no spare.
              runbook_url: docs/fleet.md#two-replicas
      - {eval_time: 31m, alertname: RolloutAuditReplicaLost, exp_alerts: []}
      - {eval_time: 14m, alertname: RolloutAuditBlind, exp_alerts: []}
      - eval_time: 15m
        alertname: RolloutAuditBlind
        exp_alerts:
          - exp_labels: {cluster: prod, namespace: audit, severity: warning}
            exp_annotations:
              summary: rollout-audit cannot watch the cluster
              description: The API server is unreachable, or a permission is gone. No finding opens or resolves meanwhile.
              runbook_url: docs/operations.md#gaps
      - {eval_time: 31m, alertname: RolloutAuditBlind, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: rollout_audit_store_failing{cluster="prod", instance="a"}
        values: 0x9 1x19 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: RolloutAuditStoreFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: RolloutAuditStoreFailing
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning}
            exp_annotations:
              summary: rollout-audit cannot write its history
              description: Its disk is probably full. Detection and alerts go on, but records will be lost.
              runbook_url: docs/operations.md#a-full-or-hung-disk
      - {eval_time: 31m, alertname: RolloutAuditStoreFailing, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: rollout_audit_store_damaged_files{cluster="prod", instance="a"}
        values: 0x9 1x19 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: RolloutAuditStoreDamaged, exp_alerts: []}
      - eval_time: 15m
        alertname: RolloutAuditStoreDamaged
        exp_alerts:
          - exp_labels: {cluster: prod, severity: info}
            exp_annotations:
              summary: Part of rollout-audit's history is damaged
              description: What was readable has been kept. The daemon's log says what was lost.
              runbook_url: docs/operations.md#a-damaged-store
      - {eval_time: 31m, alertname: RolloutAuditStoreDamaged, exp_alerts: []}
  - interval: 1m
    input_series:
      - series: rollout_audit_export_failures_total{cluster="prod", instance="a", destination="logs"}
        values: 0x9 4+4x19 80x10
      - series: rollout_audit_export_backlog{cluster="prod", instance="a", destination="logs"}
        values: 0x9 7x19 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: RolloutAuditExportFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: RolloutAuditExportFailing
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning, destination: logs}
            exp_annotations:
              summary: rollout-audit cannot deliver to logs
              description: It keeps trying, and what waits is sent once the destination is back.
              runbook_url: docs/operations.md#a-failing-export
      - {eval_time: 31m, alertname: RolloutAuditExportFailing, exp_alerts: []}
