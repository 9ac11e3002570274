# The daemon's own health. Load these whether findings are alerted by rules or directly.
# They keep the scrape's namespace label, without which an AlertmanagerConfig routes nothing.
groups:
  - name: rollout-audit.health
    rules:
      - alert: RolloutAuditDown
        expr: |
          (
            group by (cluster, namespace) (max_over_time(rollout_audit_build_info[1d]))
            unless group by (cluster, namespace) (rollout_audit_build_info)
          )
          or absent_over_time(rollout_audit_build_info[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rollout-audit is not running, or not scraped
          description: Nothing is witnessing rollouts, so no finding will be raised.
          runbook_url: docs/operations.md#gaps
      - alert: RolloutAuditBlind
        expr: max by (cluster, namespace) (rollout_audit_seeing) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rollout-audit cannot watch the cluster
          description: The API server is unreachable, or a permission is gone. No finding opens or resolves meanwhile.
          runbook_url: docs/operations.md#gaps
      - alert: RolloutAuditReplicaLost
        expr: |
          count by (cluster, namespace) (rollout_audit_seeing == 1)
          < count by (cluster, namespace) (group by (cluster, namespace, daemon_replica) (max_over_time(rollout_audit_seeing[1d])))
        for: 15m
        labels:
          severity: info
        annotations:
          summary: One replica of rollout-audit is down or blind
          description: Another one is at work, so nothing is missed, but there is no spare.
          runbook_url: docs/fleet.md#two-replicas
      - alert: RolloutAuditStoreFailing
        expr: group by (cluster, namespace) (rollout_audit_store_failing == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rollout-audit cannot write its history
          description: Its disk is probably full. Detection and alerts go on, but records will be lost.
          runbook_url: docs/operations.md#a-full-or-hung-disk
      - alert: RolloutAuditStoreDamaged
        expr: group by (cluster, namespace) (rollout_audit_store_damaged_files > 0)
        for: 5m
        labels:
          severity: info
        annotations:
          summary: Part of rollout-audit's history is damaged
          description: What was readable has been kept. The daemon's log says what was lost.
          runbook_url: docs/operations.md#a-damaged-store
      - alert: RolloutAuditExportFailing
        expr: |
          group by (cluster, namespace, destination) (
            increase(rollout_audit_export_failures_total[3m]) > 0 and rollout_audit_export_backlog > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rollout-audit cannot deliver to {{ $labels.destination }}
          description: It keeps trying, and what waits is sent once the destination is back.
          runbook_url: docs/operations.md#a-failing-export
