name: ctcaudit
description: Find the samples of a manifest that make a CTC loss infinite, and annotate their lines.
branding:
  icon: check-circle
  color: blue

inputs:
  manifests:
    description: The manifests to check, one path or glob per line.
    required: true
  args:
    description: Further flags for `ctcaudit check`, such as `--model wav2vec2`. Quote as in a shell; nothing is expanded.
    default: ""
  extras:
    description: Optional parts to install, separated by commas, such as `hf,sentencepiece`.
    default: ""
  python-version:
    description: The Python that runs ctcaudit. The job's own is left as it is.
    default: "3.12"
  working-directory:
    description: The folder to run in.
    default: "."

outputs:
  report:
    description: The path of the JSON report.
    value: ${{ steps.check.outputs.report }}
  sarif:
    description: The path of the SARIF report.
    value: ${{ steps.check.outputs.sarif }}

# Inputs reach the scripts only through the environment, so no value is ever read as code.
# Without update-environment, Python needs LD_LIBRARY_PATH in containers and on self-hosted runners.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install ctcaudit
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/ctcaudit"
        "$RUNNER_TEMP/ctcaudit/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - id: check
      name: Check the manifests
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        MANIFESTS: ${{ inputs.manifests }}
        ARGS: ${{ inputs.args }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        REPORTS=$(mktemp -d "$RUNNER_TEMP/ctcaudit-reports.XXXXXX")
        echo "report=$REPORTS/ctcaudit.json" >> "$GITHUB_OUTPUT"
        echo "sarif=$REPORTS/ctcaudit.sarif" >> "$GITHUB_OUTPUT"
        "$RUNNER_TEMP/ctcaudit/bin/python" -I - "$REPORTS" <<'END'
        import os, shlex, sys

        manifests = [line.strip() for line in os.environ["MANIFESTS"].splitlines() if line.strip()]
        outputs = [f"--output={sys.argv[1]}/ctcaudit.{ending}" for ending in ("json", "sarif")]
        flags = ["--format=github", *outputs, *shlex.split(os.environ["ARGS"])]
        command = [sys.executable, "-I", "-m", "ctcaudit", "check", *flags, "--", *manifests]
        os.execv(sys.executable, command)
        END
