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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The tests beside the real torch_npu need torch's CPU build, which pip would not pick.
      - run: |
          python3 -m venv .venv
          .venv/bin/pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: .ci/run
