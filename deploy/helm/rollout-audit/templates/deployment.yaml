{{- $alerts := .Values.alertmanager }}
{{- /* Not a StatefulSet, whose claims could not include the one that a single replica has. */}}
{{- range $index := until (max 1 .Values.replicas | int) }}
{{- with $ }}
{{- $name := include "rollout-audit.replicaName" (list . $index) }}
{{- $labels := include "rollout-audit.replicaLabels" (list . $index) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ include "rollout-audit.namespace" . }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  # The store has one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- pick (fromYaml $labels) "app.kubernetes.io/name" "app.kubernetes.io/instance" | toYaml | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        # The CLI finds the daemon by this.
        rollout-audit/daemon: "true"
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "rollout-audit.serviceAccountName" . }}
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "securityContext" "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if gt (max 1 .Values.replicas | int) 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rollout-audit.podSelector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: rollout-audit
          image: {{ include "rollout-audit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --data-dir=/data/store
            - --config=/config/config.yaml
            - --metrics-addr=:9470
            - --retention={{ .Values.store.retention }}
            - --max-store-size={{ .Values.store.maxSize }}
            {{- $flags := dict "namespace" (include "rollout-audit.watched" .) "cluster-name" .Values.clusterName "dashboard-url" $alerts.dashboardUrl "replica" $index }}
            {{- with .Values.docsUrl }}
            {{- $_ := set $flags "runbook-url" (printf "%s/findings.md" (trimSuffix "/" .)) }}
            {{- end }}
            {{- range $flag, $key := dict "token" $alerts.tokenKey "basic-auth" $alerts.basicAuthKey "ca" $alerts.caKey }}
            {{- if and $key $alerts.urls }}
            {{- $_ := required "alertmanager.existingSecret must name the Secret that holds the keys" $alerts.existingSecret }}
            {{- $_ := set $flags (printf "alertmanager-%s-file" $flag) (printf "/alertmanager/%s" $key) }}
            {{- end }}
            {{- end }}
            {{- range $flag, $value := $flags }}
            {{- if $value }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $alerts.urls }}
            - {{ printf "--alertmanager=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 9470
          # The first start after an upgrade may migrate the store.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
            {{- if $alerts.existingSecret }}
            - {name: alertmanager, mountPath: /alertmanager, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- if .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ default $name (and (not $index) .Values.persistence.existingClaim) }}
          {{- else }}
          emptyDir:
            sizeLimit: {{ .Values.persistence.size }}
          {{- end }}
        - name: config
          configMap:
            name: {{ include "rollout-audit.fullname" . }}
        {{- with $alerts.existingSecret }}
        - name: alertmanager
          secret:
            secretName: {{ . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
{{- if gt (max 1 .Values.replicas | int) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rollout-audit.metadata" . | nindent 2 }}
spec:
  minAvailable: 1
  selector:
    matchLabels:
      {{- include "rollout-audit.podSelector" . | nindent 6 }}
{{- end }}
