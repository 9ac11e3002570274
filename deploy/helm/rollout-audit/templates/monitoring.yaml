{{- with .Values.prometheus.monitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rollout-audit.metadata" $ | nindent 2 }}
    {{- with .additionalLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "rollout-audit.selectorLabels" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # Otherwise every workload would seem to live in the daemon's namespace.
      honorLabels: true
      metricRelabelings: {{ toJson .metricRelabelings }}
      relabelings: {{ toJson .relabelings }}
{{- end }}
{{- end }}
{{- if .Values.prometheus.rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rollout-audit.metadata" . | nindent 2 }}
    {{- with .Values.prometheus.rule.additionalLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- range $name := empty .Values.alertmanager.urls | ternary (list "health" "findings") (list "health") }}
    {{- $rules := $.Files.Get (printf "alerts/%s.rules.yaml" $name) | required "the chart's link to the alerts folder is broken" }}
    {{- $rules = replace "runbook_url: docs/" (printf "runbook_url: %s/" (default "docs" $.Values.docsUrl | trimSuffix "/")) $rules }}
    {{- if eq $name "health" }}
    {{- /* With no series at all, there is no namespace to keep. */}}
    {{- $rules = replace "absent_over_time(rollout_audit_build_info[" (printf "absent_over_time(rollout_audit_build_info{namespace=%q}[" (include "rollout-audit.namespace" $)) $rules }}
    {{- end }}
    {{- (fromYaml $rules).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rollout-audit.fullname" . }}-dashboards
  namespace: {{ include "rollout-audit.namespace" . }}
  labels:
    {{- include "rollout-audit.labels" . | nindent 4 }}
    {{- toYaml .Values.dashboards.labels | nindent 4 }}
  annotations: {{ toJson .Values.dashboards.annotations }}
data:
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  rollout-audit-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
