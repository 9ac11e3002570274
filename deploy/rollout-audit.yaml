# Generated from the chart by scripts/render-manifest. Put your own image in, then: kubectl apply -f
apiVersion: v1
kind: Namespace
metadata:
  name: rollout-audit
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollout-audit
  namespace: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rollout-audit
  namespace: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rollout-audit
  namespace: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 2Gi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [events, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [analysisruns, experiments, rollouts]
    verbs: [get, list, watch]
  - apiGroups: [flagger.app]
    resources: [canaries]
    verbs: [get, list, watch]
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instancesets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollout-audit
subjects:
  - kind: ServiceAccount
    name: rollout-audit
    namespace: rollout-audit
---
apiVersion: v1
kind: Service
metadata:
  name: rollout-audit
  namespace: rollout-audit
  labels:
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/instance: rollout-audit
    rollout-audit/daemon: "true"
  ports:
    - name: metrics
      port: 9470
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollout-audit
  namespace: rollout-audit
  labels:
    app.kubernetes.io/instance: rollout-audit
    app.kubernetes.io/name: rollout-audit
    app.kubernetes.io/version: 0.1.0
spec:
  # The store has one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollout-audit
      app.kubernetes.io/name: rollout-audit
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: rollout-audit
        app.kubernetes.io/name: rollout-audit
        app.kubernetes.io/version: 0.1.0
        # The CLI finds the daemon by this.
        rollout-audit/daemon: "true"
      annotations:
        checksum/config: 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
    spec:
      serviceAccountName: rollout-audit
      enableServiceLinks: false
      securityContext:
        fsGroup: 65534
        runAsGroup: 65534
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: rollout-audit
          image: "registry.example/rollout-audit:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --data-dir=/data/store
            - --config=/config/config.yaml
            - --metrics-addr=:9470
            - --retention=90d
            - --max-store-size=1Gi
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
            limits:
              memory: 384Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: rollout-audit
        - name: config
          configMap:
            name: rollout-audit
