# Generated from src/export/rules.rs. Use these rules or --alertmanager, not both: each would page.
# The severity label comes from the daemon, so its config applies here too.
#
# An alert starts when a daemon sees its finding hold. It goes on while the finding is open on a daemon that can see,
# or on any if none can; and for 15 minutes if all are away. So neither a restart nor a blind replica pages again.
groups:
  - name: rollout-audit.findings
    rules:
      - alert: RolloutAuditNotServing
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="not-serving"}
            or (
              ALERTS{alertname="RolloutAuditNotServing"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="not-serving", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditNotServing"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A rollout left no ready pod where traffic goes
          description: >-
            This is an outage, and the rollout is the likely cause.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#not-serving
      - alert: RolloutAuditFailedRevisionLive
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="failed-revision-live"}
            or (
              ALERTS{alertname="RolloutAuditFailedRevisionLive"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="failed-revision-live", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditFailedRevisionLive"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The controller says failed, yet the failed revision is serving
          description: >-
            Everybody believes that the old version is live. Users are on the one that was rejected.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#failed-revision-live
      - alert: RolloutAuditMassFailure
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="mass-failure"}
            or (
              ALERTS{alertname="RolloutAuditMassFailure"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="mass-failure", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditMassFailure"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}Many workloads are failing for one reason
          description: >-
            No one release is at fault, and every further rollout or new pod will probably fail too.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#mass-failure
      - alert: RolloutAuditControllerDown
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="controller-down"}
            or (
              ALERTS{alertname="RolloutAuditControllerDown"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="controller-down", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditControllerDown"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A rollout controller is not running, or not working
          description: >-
            Running pods go on serving, but no release, abort or rollback happens, and a canary keeps the share of traffic that it has.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#controller-down
      - alert: RolloutAuditRolloutStorm
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="rollout-storm"}
            or (
              ALERTS{alertname="RolloutAuditRolloutStorm"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="rollout-storm", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditRolloutStorm"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}One controller is rolling out many workloads for no reason
          description: >-
            Every workload doubles its pods and then restarts at once, which can exhaust nodes, quotas and the metrics server that the analyses query.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#rollout-storm
      - alert: RolloutAuditFailedPromotion
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="failed-promotion"}
            or (
              ALERTS{alertname="RolloutAuditFailedPromotion"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="failed-promotion", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditFailedPromotion"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A Canary failed after its template had been copied to the primary
          description: >-
            Flagger reports a rollback, but never restores the primary. The failed revision stays where traffic goes: it goes live if its pods recover, and with `Recreate` nothing serves. Reverting the target starts no run.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#failed-promotion
      - alert: RolloutAuditServiceMismatch
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="service-mismatch"}
            or (
              ALERTS{alertname="RolloutAuditServiceMismatch"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="service-mismatch", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditServiceMismatch"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A release moved a port, and its Service still targets the old one
          description: >-
            Every pod is ready and the rollout succeeds, yet connections through the Service are probably refused.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#service-mismatch
      - alert: RolloutAuditBlockedByOldPod
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="blocked-by-old-pod"}
            or (
              ALERTS{alertname="RolloutAuditBlockedByOldPod"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="blocked-by-old-pod", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditBlockedByOldPod"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}An unavailable old pod holds up the update that would replace it
          description: >-
            StatefulSets and InstanceSets wait for every pod to be ready before they replace the next, and Flagger and Argo Rollouts wait for the stable side. So neither a fix nor a revert ever reaches the broken pod.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#blocked-by-old-pod
      - alert: RolloutAuditStuck
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="stuck"}
            or (
              ALERTS{alertname="RolloutAuditStuck"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="stuck", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditStuck"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A rollout is past its deadline, and its controller has not reacted
          description: >-
            Nothing will fail it or roll it back. StatefulSets, DaemonSets and InstanceSets have no deadline of their own, and an error inside Argo Rollouts can freeze a Rollout's status, deadline included.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#stuck
      - alert: RolloutAuditRolloutFailed
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="rollout-failed"}
            or (
              ALERTS{alertname="RolloutAuditRolloutFailed"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="rollout-failed", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditRolloutFailed"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The controller gave up on a revision
          description: >-
            The release did not ship, and some controllers tell nobody: Flagger sends no alert when it rolls back at its deadline.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#rollout-failed
      - alert: RolloutAuditOrphanedReplicas
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="orphaned-replicas"}
            or (
              ALERTS{alertname="RolloutAuditOrphanedReplicas"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="orphaned-replicas", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditOrphanedReplicas"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}Pods that should be gone are still there
          description: >-
            They hold resources and may consume from queues. If a Service selects them, a failing one goes live the moment that it recovers.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#orphaned-replicas
      - alert: RolloutAuditRequestIgnored
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="request-ignored"}
            or (
              ALERTS{alertname="RolloutAuditRequestIgnored"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="request-ignored", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditRequestIgnored"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The controller has not acted on a request
          description: >-
            Whoever asked saw the command succeed, and believes that it took effect.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#request-ignored
      - alert: RolloutAuditRevisionFailing
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="revision-failing"}
            or (
              ALERTS{alertname="RolloutAuditRevisionFailing"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="revision-failing", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditRevisionFailing"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The pods of a new revision are failing
          description: >-
            The controller will wait out its deadline, ten minutes by default, and may then leave the pods as they are.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#revision-failing
      - alert: RolloutAuditFlapping
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="flapping"}
            or (
              ALERTS{alertname="RolloutAuditFlapping"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="flapping", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditFlapping"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The phase keeps flipping although nothing is happening
          description: >-
            A flip of a few milliseconds falls between two scrapes, yet Argo CD, notifications and pipelines act on it. With `progressDeadlineAbort` it aborts a healthy preview.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#flapping
      - alert: RolloutAuditStatusMismatch
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="status-mismatch"}
            or (
              ALERTS{alertname="RolloutAuditStatusMismatch"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="status-mismatch", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditStatusMismatch"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}The workload's status contradicts its pods
          description: >-
            Dashboards, Argo CD and `kubectl` repeat the status. It is frozen, so the workload looks better, or worse, than it is.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#status-mismatch
      - alert: RolloutAuditChurn
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="churn"}
            or (
              ALERTS{alertname="RolloutAuditChurn"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="churn", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditChurn"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}Something is rewritten, resized or recreated over and over
          description: >-
            Pods start and stop for ever, connections drop with them, and the API server and etcd carry the load.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#churn
      - alert: RolloutAuditUnexplainedRollout
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="unexplained-rollout"}
            or (
              ALERTS{alertname="RolloutAuditUnexplainedRollout"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="unexplained-rollout", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditUnexplainedRollout"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A rollout started although nothing changed
          description: >-
            Pods restart, and analyses run, at a time that nobody chose. The usual reason is a controller upgrade that hashes the same template differently.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#unexplained-rollout
      - alert: RolloutAuditLongHold
        expr: |
          group without (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
            rollout_audit_findings_firing{finding="long-hold"}
            or (
              ALERTS{alertname="RolloutAuditLongHold"}
              and ignoring (alerting, alertname, alertstate, cause, container, daemon_replica, endpoint, instance, job, pod, service) (
                rollout_audit_findings_open{finding="long-hold", alerting="true"}
                unless on (cluster, instance) (rollout_audit_seeing == 0 and on (cluster, job) rollout_audit_seeing == 1)
              )
            )
            or (
              ALERTS{alertname="RolloutAuditLongHold"}
              unless on (cluster) rollout_audit_seeing == 1
              and on (cluster) max_over_time(rollout_audit_seeing[15m]) == 1
            )
          )
        annotations:
          summary: >-
            {{ with $labels.workload }}{{ $labels.workload_kind }} {{ $labels.namespace }}/{{ . }}: {{ end }}A rollout has waited a day for a person or a gate
          description: >-
            It has probably been forgotten. Two revisions keep running, and the next release will carry this one's changes with it.
            For the details and the next step, run: rollout-audit findings{{ if $labels.workload }} -n {{ $labels.namespace }}{{ end }}
          cause: >-
            {{ range printf "topk(1, rollout_audit_findings_open{finding=%q,cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.finding $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.cause }}{{ end }}
          release: >-
            {{ range printf "topk(1, rollout_audit_workload_release_info{cluster=%q,namespace=%q,workload_kind=%q,workload=%q})" $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query }}{{ .Labels.image }}{{ with .Labels.commit }}, {{ . }}{{ end }}{{ end }}
          runbook_url: docs/findings.md#long-hold
