name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  advisories:
    uses: ./.github/workflows/advisories.yml

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: release/compile darwin-amd64 darwin-arm64
      - run: target/compiled/darwin-arm64/nsmux --version
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/compiled
          if-no-files-found: error

  build:
    needs: macos
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # buildah and the tests make namespaces.
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/toolchains
      - run: release/install
      - uses: actions/download-artifact@v5
        with:
          name: macos
          path: target/compiled
      # An artifact loses its files' modes.
      - run: chmod +x target/compiled/darwin-*/nsmux
      - run: release/build darwin-amd64 darwin-arm64
      - run: cargo test --locked --test release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # The only job that may write. It compiles nothing, so no dependency's build script runs with its rights.
  publish:
    needs: [ci, advisories, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: target/dist
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - id: image
        run: release/push-image
      - uses: actions/attest-build-provenance@v3
        with:
          subject-name: ${{ steps.image.outputs.repository }}
          subject-digest: ${{ steps.image.outputs.digest }}
          push-to-registry: true
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: target/dist/SHA256SUMS
      - run: release/publish "$IMAGE"
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ steps.image.outputs.repository }}@${{ steps.image.outputs.digest }}
