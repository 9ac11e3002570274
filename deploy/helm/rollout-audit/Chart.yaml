apiVersion: v2
name: rollout-audit
description: The independent witness of Kubernetes rollouts
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [rollouts, argo-rollouts, flagger, monitoring]
