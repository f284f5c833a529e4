# After a change, check this file with actionlint.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04 # has Maven, make and GCC
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      # The live tests install MinIO with it.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq ccache
      - run: .ci/run
