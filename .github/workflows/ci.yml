name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  CARGO_INCREMENTAL: 0

jobs:
  # With the oldest Rust that Cargo.toml promises.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --no-self-update
          rustup default "$version"
      # The kernels' debug assertions check the preconditions of their `unsafe`, on each runner's instruction sets.
      - run: cargo test --workspace --locked --no-fail-fast --config profile.dev.package.riffle-cpu.debug-assertions=true
      - run: RIFFLE=target/debug/riffle GZIP_LEVEL=1 packaging/archive

  # The runner's virtual GPU has no matrix operations, so the kernels are compiled and not run.
  metal:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: xcrun metal --version || xcodebuild -downloadComponent MetalToolchain
      - run: cargo run --locked --package riffle-gpu --example sources -- target/sources metal naga
      - name: Compile every kernel with Apple's compiler
        run: |
          status=0
          for source in target/sources/*/*.metal; do
            # wgpu asks for the newest language that the system has.
            versions=(3.0 4.0)
            if grep -q '<metal_tensor>' "$source"; then versions=(4.0); fi
            for version in "${versions[@]}"; do
              xcrun metal -std="metal$version" -w -c "$source" -o target/kernel.air || status=1
            done
          done
          exit $status

  everything:
    strategy:
      fail-fast: false
      matrix:
        # The last three are too long for the first. With no binary given, e2e/run builds the release and tests that.
        command: [.ci/run, .ci/gpu --all-types, .ci/kernels --full, e2e/run]
    runs-on: ubuntu-24.04
    container:
      image: rust:1.95-bookworm
      # The tests wait for orphans to be gone, and so something must reap them.
      options: --init
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends python3-venv
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - run: ${{ matrix.command }}

  archive:
    if: github.ref_type == 'tag'
    needs: [test, metal, everything]
    strategy:
      matrix:
        include:
          # A binary needs the glibc that it was built with, and Debian 12's is older than the runner's.
          - { os: ubuntu-24.04, image: "rust:1.95-bookworm" }
          - { os: ubuntu-24.04-arm, image: "rust:1.95-bookworm" }
          - { os: macos-15 }
          - { os: windows-2025 }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.image }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - name: Check that the tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: packaging/archive
      - run: target/release/riffle doctor --device cpu --checks-only
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.os }}
          path: target/dist/*
          if-no-files-found: error

  release:
    needs: archive
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
