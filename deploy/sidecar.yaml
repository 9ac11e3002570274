# A strategic merge patch that adds the daemon to the pod of Argo Rollouts or Flagger; see docs/install.md.
#   kubectl patch deployment argo-rollouts -n argo-rollouts --patch-file deploy/sidecar.yaml
# It has no probes and never exits on an error, so it cannot make the controller unready.
spec:
  template:
    metadata:
      labels:
        rollout-audit/daemon: "true"
    spec:
      containers:
        - name: rollout-audit
          image: registry.example/rollout-audit:0.1.0
          args: [run, --sidecar, --data-dir=/data/store, "--metrics-addr=:9470", --max-store-size=256Mi]
          ports:
            - {name: audit-metrics, containerPort: 9470}
          # No memory limit: being killed for one would make the pod unready.
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: rollout-audit, mountPath: /data}
      volumes:
        - name: rollout-audit
          emptyDir: {}
