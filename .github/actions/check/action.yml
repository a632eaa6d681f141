name: Check an ACP agent or client
description: Runs `harness check` or `harness check-client` on a Linux runner, and keeps the reports.
inputs:
  command:
    description: The command that starts the agent or client. It is split into words as a shell would, and not expanded.
    default: ""
  role:
    description: agent or client
    default: agent
  options:
    description: More options, such as `--known-failures acp-known.toml` or `--profile codex`
    default: ""
  artifact:
    description: The name under which the HTML, JSON and JUnit reports are kept
    default: acp-report
outputs:
  verdict:
    description: pass, fail or incomplete
    value: ${{ steps.check.outputs.verdict }}
runs:
  using: composite
  steps:
    - name: Install harness-kit
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/harness-kit"
        "$RUNNER_TEMP/harness-kit/bin/pip" install --quiet "$GITHUB_ACTION_PATH/../../.."
    - name: Install bubblewrap
      if: runner.os == 'Linux' && runner.environment == 'github-hosted'
      shell: bash
      # Ubuntu 24.04 keeps user namespaces from a program that has no AppArmor profile.
      run: |
        sudo apt-get update -qq && sudo apt-get install -qq -y bubblewrap
        if [ -e /etc/apparmor.d/abi/4.0 ]; then
          "$RUNNER_TEMP/harness-kit/bin/harness" doctor --apparmor-profile | sudo apparmor_parser --replace
        fi
    - name: Check
      id: check
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ROLE: ${{ inputs.role }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: '"$RUNNER_TEMP/harness-kit/bin/python" "$GITHUB_ACTION_PATH/run.py"'
    - name: Keep the reports
      if: always()
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/acp-report
