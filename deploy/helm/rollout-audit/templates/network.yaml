apiVersion: v1
kind: Service
metadata:
  {{- include "rollout-audit.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "rollout-audit.podSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.service.port }}
      targetPort: metrics
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rollout-audit.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollout-audit.podSelector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson .from }}
  egress: {{ default (list dict) .egress | toJson }}
{{- end }}
{{- end }}
