{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rollout-audit.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- range $namespace := include "rollout-audit.watched" . | splitList "," }}
{{- $role := empty $namespace | ternary "ClusterRole" "Role" }}
{{- range $kind := list $role (print $role "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "rollout-audit.fullname" $ }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "rollout-audit.labels" $ | nindent 4 }}
{{- if eq $kind $role }}
rules:
  {{- $.Files.Get "rules.yaml" | trim | nindent 2 }}
  {{- if empty $namespace }}
  {{- $.Files.Get "cluster-rules.yaml" | trim | nindent 2 }}
  {{- end }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ include "rollout-audit.fullname" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rollout-audit.serviceAccountName" $ }}
    namespace: {{ include "rollout-audit.namespace" $ }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
