# Copy to .github/workflows/reliability.yml, with trials.py at the root of your repository.
#
# The first night on the default branch saves a baseline. Later nights and pull requests are held
# to it. To accept a new level, or new tasks, start the workflow by hand with "rebaseline".
name: Reliability

on:
  schedule:
    - cron: "17 3 * * *"
  pull_request:
  workflow_dispatch:
    inputs:
      rebaseline:
        description: Save this run as the baseline
        type: boolean

permissions:
  contents: read
  pull-requests: write

jobs:
  check:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash # which sets pipefail, so that tee does not hide a failed gate
    env:
      LUSSER_HOME: ${{ github.workspace }}/.lusser
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # requirements.txt names Lusser by its git URL, beside what your agent needs.
      - run: pip install -r requirements.txt

      # GitHub drops a cache that is unused for a week; the nightly run keeps this one in use.
      - uses: actions/cache/restore@v4
        with:
          path: baseline.json
          key: lusser-baseline-${{ github.run_id }}
          restore-keys: lusser-baseline-

      - name: Run the trials
        run: python trials.py

      - name: Check
        id: check
        env:
          LUSSER_WEBHOOK: ${{ secrets.LUSSER_WEBHOOK }}
          REBASELINE: ${{ inputs.rebaseline }}
        run: |
          # Saving every night would let a slow decline pass, one small step at a time.
          if [ -f baseline.json ] && [ "$REBASELINE" != true ]; then
            baseline=--baseline
          else
            baseline=--save
            echo "saving=true" >> "$GITHUB_OUTPUT"
          fi
          lusser check --min-runs 80 --min-completion 0.5 "$baseline" baseline.json --post failed |
            tee check.md "$GITHUB_STEP_SUMMARY"

      - if: steps.check.outputs.saving && github.event_name != 'pull_request'
        uses: actions/cache/save@v4
        with:
          path: baseline.json
          key: lusser-baseline-${{ github.run_id }}

      - name: Comment on the pull request
        if: >-
          !cancelled() && hashFiles('check.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh pr comment ${{ github.event.pull_request.number }} --body-file check.md
