name: Conformance on the official images

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        engine: [qdrant, milvus, chroma, pgvector]
    env:
      # No image is built from packages here, so a failed pull fails the job.
      HYPERADAPT_SERVERS: container
      HYPERADAPT_REQUIRE_SERVERS: all
      ENGINE: ${{ matrix.engine }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install ".[dev]"
      - run: pytest conformance -k "$ENGINE" --junitxml junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conformance-${{ matrix.engine }}
          path: junit.xml
