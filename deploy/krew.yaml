# A template: the release workflow fills in the variables, and attaches the result to the release.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: rollout-audit
spec:
  version: ${TAG}
  homepage: ${HOMEPAGE}
  shortDescription: Tell what is wrong with a rollout, and why
  description: |
    Judges the rollouts of Argo Rollouts, Flagger, KubeBlocks and the built-in
    workloads by their pods, and gives the cause, the impact and the next step.
  platforms:
    - selector: {matchLabels: {os: linux, arch: amd64}}
      uri: ${DOWNLOADS}/rollout-audit-linux-amd64.tar.gz
      sha256: "${SHA_linux_amd64}"
      bin: rollout-audit
    - selector: {matchLabels: {os: linux, arch: arm64}}
      uri: ${DOWNLOADS}/rollout-audit-linux-arm64.tar.gz
      sha256: "${SHA_linux_arm64}"
      bin: rollout-audit
    - selector: {matchLabels: {os: darwin, arch: arm64}}
      uri: ${DOWNLOADS}/rollout-audit-darwin-arm64.tar.gz
      sha256: "${SHA_darwin_arm64}"
      bin: rollout-audit
