name: Advisories

on:
  pull_request:
    paths: [Cargo.lock, deny.toml]
  # An advisory can appear while nothing changes here.
  schedule:
    - cron: "17 5 * * *"
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: '"$(release/tools deny)/cargo-deny" --locked check advisories'
