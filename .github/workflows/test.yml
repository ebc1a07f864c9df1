name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: python:3.11-bookworm
      # bubblewrap makes namespaces of its own, which a plain container forbids.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - name: Put the public benchmark files beside the clone
        env:
          DATA_URL: ${{ vars.BENCHMARK_DATA_URL }}
        run: |
          : "${DATA_URL:?Set the repository variable BENCHMARK_DATA_URL; see CONTRIBUTING.md}"
          mkdir -p ../shared/data
          curl --fail --silent --show-error --location "$DATA_URL" | tar -xz -C ../shared/data
      - run: .ci/run
