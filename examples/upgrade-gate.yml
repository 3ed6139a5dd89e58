# Copy this to .github/workflows/. When a pull request changes the database's image in
# compose.yaml, as a dependency bot's does, it upgrades the old image in place and compares.
name: Hyperbolic search survives the upgrade

on:
  pull_request:
    paths: [compose.yaml]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      SERVICE: chroma # its name in compose.yaml
      PACKAGE: hyperadapt[chroma] # or a path or git URL to it
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base branch as its first parent
          persist-credentials: false
      - name: Find the two images
        id: images
        shell: bash
        run: |
          image() { git show "$1:compose.yaml" | yq -e '.services[strenv(SERVICE)].image'; }
          old=$(image HEAD^1)
          new=$(image HEAD)
          printf 'old=%s\nnew=%s\n' "$old" "$new" >> "$GITHUB_OUTPUT"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - name: Gate
        if: steps.images.outputs.old != steps.images.outputs.new
        env:
          OLD: ${{ steps.images.outputs.old }}
          NEW: ${{ steps.images.outputs.new }}
        # For your own vectors and plan, add: --data vectors.npy --plan plan.json
        run: |
          pip install "$PACKAGE"
          hyperadapt gate --from "$OLD" --to "$NEW" --out gate
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('gate/gate.md') != '' }}
        run: cat gate/gate.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate
          if-no-files-found: ignore
