apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rollout-audit.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
{{- range $index := until (max 1 .Values.replicas | int) }}
{{- with $.Values.persistence }}
{{- if and .enabled (or $index (not .existingClaim)) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "rollout-audit.replicaName" (list $ $index) }}
  namespace: {{ include "rollout-audit.namespace" $ }}
  labels:
    {{- include "rollout-audit.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .size }}
{{- end }}
{{- end }}
{{- end }}
