# An example in which one incident is one notification, and so is a storm or a mass failure.
# It fits both the rules and --alertmanager, whose alerts have the same labels.
templates: [rollout-audit.tmpl]

route:
  receiver: on-call
  group_by: [cluster, namespace, workload_kind, workload]
  group_wait: 30s
  group_interval: 5m
  routes:
    # Unexplained rollouts and long holds are for the dashboard; many of the first make a storm, which does page.
    - matchers: [severity = info]
      receiver: nobody

receivers:
  # Keep whichever of the two you use.
  - name: on-call
    slack_configs:
      - api_url_file: /etc/alertmanager/slack-url
        send_resolved: true
        title: '{{ template "rollout-audit.slack.title" . }}'
        fallback: '{{ template "rollout-audit.slack.title" . }}'
        text: '{{ template "rollout-audit.slack.text" . }}'
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/pagerduty-key
        description: '{{ template "rollout-audit.title" . }}'
        severity: '{{ template "rollout-audit.severity" . }}'
        source: '{{ or .CommonLabels.cluster "rollout-audit" }}'
        group: '{{ .CommonLabels.namespace }}'
        component: '{{ .CommonLabels.workload }}'
        details:
          firing: '{{ template "rollout-audit.details" . }}'
          resolved: ""
        links:
          - {text: Dashboard, href: '{{ template "rollout-audit.dashboard" . }}'}
          - {text: Runbook, href: '{{ template "rollout-audit.runbook" . }}'}
  - name: nobody

# Whoever was paged about a workload is not paged again for what follows from it, unless it turns critical.
# The order is that in which findings usually open.
inhibit_rules:
  - source_matchers: [finding =~ .+, severity = critical]
    target_matchers: [finding =~ .+, severity = warning]
    equal: &same-workload [cluster, namespace, workload_kind, workload]
  - source_matchers: [finding = revision-failing, severity = warning]
    target_matchers: [finding =~ .+, finding != revision-failing, severity = warning]
    equal: *same-workload
  - source_matchers: ['finding =~ "stuck|rollout-failed|failed-promotion|service-mismatch|blocked-by-old-pod"', severity = warning]
    target_matchers: ['finding =~ "orphaned-replicas|request-ignored|status-mismatch|flapping|churn"', severity = warning]
    equal: *same-workload
