{{- with .Values.alertmanagerConfig }}
{{- if .enabled }}
{{- /* It is alerts/alertmanager.yaml in the operator's terms. It cannot name a template file, so each field holds the templates. */}}
{{- $example := $.Files.Get "alerts/alertmanager.yaml" | fromYaml }}
{{- $templates := regexReplaceAll "\\}\\}\\s+\\{\\{ define" (regexReplaceAll "\\{\\{/\\*.*\\*/\\}\\}" ($.Files.Get "alerts/rollout-audit.tmpl") "") "}}{{ define" | trim }}
{{- $slack := first (first $example.receivers).slack_configs }}
{{- $pagerduty := first (first $example.receivers).pagerduty_configs }}
{{- if not (or .slackUrl.name .pagerdutyKey.name) }}
{{- fail "alertmanagerConfig needs slackUrl.name or pagerdutyKey.name, the Secret that holds it" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  {{- include "rollout-audit.metadata" $ | nindent 2 }}
    {{- with .additionalLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  route:
    receiver: on-call
    matchers:
      - {name: alertname, matchType: "=~", value: RolloutAudit.+}
      - {name: severity, matchType: "!=", value: info}
    groupBy: {{ toJson $example.route.group_by }}
    groupWait: {{ $example.route.group_wait }}
    groupInterval: {{ $example.route.group_interval }}
  receivers:
    - name: on-call
      {{- if .slackUrl.name }}
      slackConfigs:
        - apiURL: {{ toJson .slackUrl }}
          sendResolved: true
          {{- range list "title" "fallback" "text" }}
          {{ . }}: {{ print $templates (get $slack .) | toJson }}
          {{- end }}
      {{- end }}
      {{- if .pagerdutyKey.name }}
      pagerdutyConfigs:
        - routingKey: {{ toJson .pagerdutyKey }}
          {{- range list "description" "severity" }}
          {{ . }}: {{ print $templates (get $pagerduty .) | toJson }}
          {{- end }}
          {{- pick $pagerduty "group" "component" | toYaml | nindent 10 }}
          details:
            - {key: firing, value: {{ print $templates $pagerduty.details.firing | toJson }}}
          pagerDutyLinkConfigs:
            {{- range $pagerduty.links }}
            - {alt: {{ .text }}, href: {{ print $templates .href | toJson }}}
            {{- end }}
      {{- end }}
  inhibitRules:
    {{- range $rule := $example.inhibit_rules }}
    - equal: {{ toJson $rule.equal }}
      {{- range $side := list "source" "target" }}
      {{ $side }}Match:
        {{- range get $rule (print $side "_matchers") }}
        {{- $parts := splitList " " . }}
        - {name: {{ first $parts }}, matchType: {{ index $parts 1 | quote }}, value: {{ last $parts | trimAll "\"" | quote }}}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
