name: Toolchains
description: Adds what the scripts take for granted to the container rust:1.95-bookworm.
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        cache: false
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - shell: bash
      run: |
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
        apt-get update -qq
        apt-get install -qq --no-install-recommends maven openjdk-17-jdk-headless python3-venv
