name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        command: ${{ fromJSON(github.event_name == 'schedule' && '["make check-all"]' || '[".ci/run", "make test-no-unity"]') }}
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # Some tests make network namespaces, and ranks share memory.
      options: --privileged --shm-size 4g
    timeout-minutes: ${{ github.event_name == 'schedule' && 360 || 60 }}
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/headrace-dev
          key: ${{ matrix.command }}-${{ github.sha }}
          restore-keys: ${{ matrix.command }}-
      - run: ${{ matrix.command }}
