name: Weekly
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  compare-toolkits:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -qq -y --no-install-recommends tesseract-ocr
      - run: python3 -m venv .venv && .venv/bin/pip install -q -e ".[test]"
      - run: .ci/compare-toolkits

  lowest-versions:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/lowest
