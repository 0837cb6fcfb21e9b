# Checks the manifests of every pull request, and comments with what they would change.
#
# Copy this to .github/workflows/, and set these in the repository's settings:
#   variable STACKGATE_GIT_URL   your clone of Stackgate
#   variable STACKGATE_GIT_REV   the commit of it that your cluster runs
#   secret   KUBECONFIG_READER   optional: a kubeconfig that may only read
#
# With the secret, the diff is against the cluster. Without it, as for a fork, it is against the base branch.
name: Stackgate

on:
  pull_request:
    paths: ["deploy/**"]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: stackgate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  MANIFESTS: deploy

jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: head
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false

      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/stackgate
          key: stackgate-${{ runner.os }}-${{ vars.STACKGATE_GIT_REV }}
      - name: Install Stackgate
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          URL: ${{ vars.STACKGATE_GIT_URL }}
          REV: ${{ vars.STACKGATE_GIT_REV }}
        run: cargo install --locked --git "$URL" --rev "$REV" stackgate

      - name: Check
        working-directory: head
        run: stackgate check "$MANIFESTS" -o github

      - name: Diff
        working-directory: head
        env:
          READER: ${{ secrets.KUBECONFIG_READER }}
        run: |
          against=(--base "../base/$MANIFESTS")
          if [[ -n "$READER" ]]; then
            printf '%s\n' "$READER" > "$RUNNER_TEMP/kubeconfig"
            against=(--kubeconfig "$RUNNER_TEMP/kubeconfig")
          fi
          status=0
          stackgate diff "$MANIFESTS" "${against[@]}" -o markdown > ../diff.md || status=$?
          cat ../diff.md >> "$GITHUB_STEP_SUMMARY"
          # The status 1 only means that something changes.
          ((status <= 1))

      # A fork's token cannot comment. Its diff is in the job's summary.
      - name: Comment
        if: ${{ !cancelled() && hashFiles('diff.md') != '' && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [[ -s diff.md ]]; then
            gh pr comment "$NUMBER" --body-file diff.md --edit-last --create-if-none
          fi
