name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one is the default. The other runs the tests on the newest Django.
          python-version: |
            3.13
            3.11
          cache: pip
          cache-dependency-path: requirements/*.txt
      - run: .ci/run
