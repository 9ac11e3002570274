name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, os: linux, arch: amd64}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64}
          - {runner: macos-latest, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100 --profile minimal && cargo +1.100 build --release --locked
      - run: tar -czf rollout-audit-${{ matrix.os }}-${{ matrix.arch }}.tar.gz LICENSE -C target/release rollout-audit
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: "*.tar.gz"
      - if: matrix.os == 'linux'
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-${{ matrix.arch }}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --file Containerfile --tag "$image" --push .
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          export TAG=$GITHUB_REF_NAME HOMEPAGE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          export DOWNLOADS=$HOMEPAGE/releases/download/$TAG
          for platform in linux-amd64 linux-arm64 darwin-arm64; do
            export "SHA_${platform/-/_}=$(sha256sum "dist/rollout-audit-$platform.tar.gz" | cut -d' ' -f1)"
          done
          envsubst <deploy/krew.yaml | tail -n +2 >dist/krew.yaml
          scripts/package-chart "${image%:*}" "${image##*:}" dist
          gh release create "$TAG" --notes-file CHANGELOG.md dist/*
