# Copy to .github/workflows/nightly.yml of a repository that holds seatrial and your profiles/.
name: Nightly acceptance

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: seatrial-nightly
  cancel-in-progress: false

env:
  PYTHON_VERSION: "3.11" # Ray's client needs the cluster's Python and Ray versions
  RAY: ray[client] # such as ray[client]==2.49.2
  ALLURE: allure@3.18.0

jobs:
  site:
    strategy:
      fail-fast: false
      matrix:
        site: [staging] # names in profiles/
    runs-on: [self-hosted, linux] # a runner that reaches the clusters
    environment: ${{ matrix.site }} # holds the site's secrets
    timeout-minutes: 90
    env:
      SEATRIAL_SITES: ${{ matrix.site }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Install
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install . "$RAY"
          npm install --prefix "$RUNNER_TEMP/allure" "$ALLURE"
          printf '%s\n' "$RUNNER_TEMP/venv/bin" "$RUNNER_TEMP/allure/node_modules/.bin" >> "$GITHUB_PATH"
      - name: Write the kubeconfig # the profile says `kubeconfig: ${SITE_KUBECONFIG}`
        env:
          CONTENT: ${{ secrets.KUBECONFIG }}
        run: |
          umask 077
          printf '%s\n' "$CONTENT" > "$RUNNER_TEMP/kubeconfig"
          echo "SITE_KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
      - name: Fetch the history
        uses: actions/cache/restore@v4
        with:
          path: reports/out/*/history
          key: seatrial/${{ matrix.site }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: seatrial/${{ matrix.site }}/
      - name: Run
        timeout-minutes: 70 # less than the job's, so that the steps below have time
        env:
          RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
        run: exec python ci/nightly.py -n 4 # exec, so that a cancellation reaches it
      - name: Clean up
        if: always()
        env:
          RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
        run: seatrial clean --site "$SEATRIAL_SITES"
      - name: Keep the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: reports/out/*/history
          key: seatrial/${{ matrix.site }}/${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: seatrial-${{ matrix.site }}-${{ github.run_attempt }}
          path: reports/out/
          retention-days: 30

  kind: # real KAI on a throw-away cluster with simulated GPUs; the runner has Docker, kind, kubectl and Helm
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - name: Install
        run: |
          pip install .
          npm install --global "$ALLURE"
      - name: Fetch the history
        uses: actions/cache/restore@v4
        with:
          path: reports/out/*/history
          key: seatrial/kind/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: seatrial/kind/
      - name: Start the cluster
        run: seatrial lab up --on kind
      - name: Run
        timeout-minutes: 30
        run: exec python ci/nightly.py kind -n 4
      - name: Remove the cluster
        if: always()
        run: seatrial lab down --on kind
      - name: Keep the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: reports/out/*/history
          key: seatrial/kind/${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: seatrial-kind-${{ github.run_attempt }}
          path: reports/out/
          retention-days: 30
