{{- define "rollout-audit.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollout-audit.fullname" -}}
{{- $name := include "rollout-audit.name" . }}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- default $derived .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollout-audit.namespace" -}}
{{ default .Release.Namespace .Values.namespaceOverride }}
{{- end }}

{{- define "rollout-audit.serviceAccountName" -}}
{{ default (.Values.serviceAccount.create | ternary (include "rollout-audit.fullname" .) "default") .Values.serviceAccount.name }}
{{- end }}

{{- define "rollout-audit.selectorLabels" -}}
app.kubernetes.io/name: {{ include "rollout-audit.name" . }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "rollout-audit.labels" -}}
{{ include "rollout-audit.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- with .Values.customLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "rollout-audit.metadata" -}}
name: {{ include "rollout-audit.fullname" . }}
namespace: {{ include "rollout-audit.namespace" . }}
labels:
  {{- include "rollout-audit.labels" . | nindent 2 }}
{{- end }}

{{/* The namespaces to watch, with commas between; empty for the whole cluster. */}}
{{- define "rollout-audit.watched" -}}
{{- $listed := kindIs "string" .Values.namespaces | ternary (splitList "," (toString .Values.namespaces | nospace)) .Values.namespaces }}
{{- $own := .Values.releaseNamespace | ternary (list (include "rollout-audit.namespace" .)) list }}
{{- concat (default list $listed) $own | compact | uniq | sortAlpha | join "," }}
{{- end }}

{{/* The pods of all replicas. Each has a Deployment of its own, and so its own name label. */}}
{{- define "rollout-audit.podSelector" -}}
app.kubernetes.io/instance: {{ .Release.Name }}
rollout-audit/daemon: "true"
{{- end }}

{{/* Given (list $ INDEX), the labels of that replica. The first has no suffix. */}}
{{- define "rollout-audit.replicaLabels" -}}
{{- $root := first . }}
{{- $labels := include "rollout-audit.labels" $root | fromYaml }}
{{- with last . }}
{{- $_ := set $labels "app.kubernetes.io/name" (printf "%s-%d" (include "rollout-audit.name" $root | trunc 60) .) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{- define "rollout-audit.replicaName" -}}
{{- $name := include "rollout-audit.fullname" (first .) }}
{{- with last . }}{{ printf "%s-%d" (trunc 60 $name) . }}{{ else }}{{ $name }}{{ end }}
{{- end }}

{{- define "rollout-audit.image" -}}
{{- with .Values.image }}
{{- if and (eq .repository "rollout-audit") (not (or .registry .tag .sha)) }}
{{- fail "no image is published for this checkout: build one from the Containerfile, push it, and pass --set image.registry=YOUR_REGISTRY (or image.tag, if it is already on the nodes)" }}
{{- end }}
{{- with .registry }}{{ . }}/{{ end }}{{ .repository }}:{{ default $.Chart.AppVersion .tag }}{{ with .sha }}@{{ . }}{{ end }}
{{- end }}
{{- end }}
