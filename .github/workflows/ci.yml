# Tests on x86-64 and AArch64, and builds the source package and the wheels for both.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.targets }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    container: gcc:16
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        targets: [test test-torch, test-install]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - name: Install CMake and the interpreters
        run: |
          git config --global --add safe.directory '*'
          uv tool install 'cmake>=4.4'
          uv python install 3.11 3.12 3.13 3.14 3.15
          uv tool dir --bin >> "$GITHUB_PATH"
      - run: make ${{ matrix.targets }} PYTHON=python3.13 PYTHONS="python3.11 python3.12 python3.13 python3.14 python3.15"
      - if: matrix.targets == 'test-install'
        uses: actions/upload-artifact@v5
        with:
          name: packages-${{ matrix.runner }}
          path: dist/
