# A released chart names its own image. From a checkout, build one from the Containerfile, push it, and name it here.
image:
  registry: ""
  repository: rollout-audit
  # Defaults to the chart's appVersion.
  tag: ""
  # A digest such as sha256:..., which pins the tag.
  sha: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
customLabels: {}

# With 2, each has a volume of its own, and either can be down; see docs/fleet.md.
replicas: 1

# The value of a `cluster` label on metrics, alerts, traces and logs.
clusterName: ""
# Watch only these namespaces, with a Role in each and no ClusterRole.
namespaces: []
# Watch the release's own namespace, in the same way.
releaseNamespace: false
# The config file; see docs/configuration.md.
config: {}
extraArgs: []
# For the OTEL_* variables, for example.
env: []
volumes: []
volumeMounts: []

# Where you publish the docs folder, such as https://git.example/rollout-audit/blob/main/docs.
docsUrl: ""

# Direct alerts. Setting urls leaves the rules for findings out of the PrometheusRule, as each would page.
alertmanager:
  urls: []
  # Such as https://grafana.example/d/rollout-audit-workload?var-namespace={namespace}&var-workload={workload}
  dashboardUrl: ""
  # A Secret of yours to mount, and which of its keys hold a bearer token, USER:PASSWORD and CA certificates.
  existingSecret: ""
  tokenKey: ""
  basicAuthKey: ""
  caKey: ""

# Pages for Slack and PagerDuty through the Prometheus Operator; see docs/alerts.md for what its Alertmanager needs.
alertmanagerConfig:
  enabled: false
  additionalLabels: {}
  # Keys of Secrets in this namespace.
  slackUrl: {name: "", key: url}
  pagerdutyKey: {name: "", key: key}

store:
  retention: 90d
  # Keep it below persistence.size.
  maxSize: 1Gi
persistence:
  # Without it, history lasts only as long as the pod.
  enabled: true
  size: 2Gi
  storageClass: ""
  # For the first replica.
  existingClaim: ""

rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# Enough for 20,000 pods; docs/performance.md has the measurements. The limit covers 150,000.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 384Mi

securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""

service:
  port: 9470
  annotations: {}

prometheus:
  monitor:
    enabled: false
    additionalLabels: {}
    interval: 30s
    metricRelabelings: []
    relabelings: []
  rule:
    enabled: false
    additionalLabels: {}

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  # Who may scrape; anyone, if empty.
  from: []
  # Rules for the API server, DNS and your exporters; unrestricted, if empty.
  egress: []
