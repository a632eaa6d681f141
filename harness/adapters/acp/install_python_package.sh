# Installs implementation/requirements.txt, whose first line is the agent, into implementation/venv, on a Python that
# the agent accepts. Runs in the bootstrap directory. Its arguments go to `uv pip install`.
set -eu
PATH="$PATH:$PWD/.uv/bin"
wanted=implementation/requirements.txt

resolve() { uv pip compile - --quiet --no-deps --no-header --no-annotate "$@"; }
# Asked for an old Python, uv would silently take an old release that still supports it.
release=$(head -n 1 $wanted | resolve --constraints $wanted --python-version 3.99)
accepts() { echo "$release" | resolve "$@" >/dev/null 2>&1; }

# Prints the path of a new Python of that version. It comes from conda-forge if the host has conda, and else from uv.
download() {
  if [ -z "${CONDA_CHANNEL_ALIAS:-}" ]; then
    export UV_PYTHON_INSTALL_DIR="$PWD/implementation/python"
    uv python install --quiet --no-bin "$1" >&2 && uv python find --no-project --managed-python "$1"
    return
  fi
  RATTLER_CACHE_DIR="$PWD/.conda" uv run --quiet --no-project --python ./python --with py-rattler==0.30.2 python -c '
import asyncio, sys, rattler
async def install(channel, version, prefix):
    found = await rattler.solve([channel], [f"python {version}.*"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, prefix, show_progress=False)
asyncio.run(install(*sys.argv[1:]))
' "$CONDA_CHANNEL_ALIAS/conda-forge" "$1" "$PWD/implementation/python" >&2 || return
  rm -rf .conda
  echo "$PWD/implementation/python/bin/python"
}

other_python() {
  for version in 3.13 3.14 3.15; do
    accepts --python-version "$version.99" || continue
    if found=$(uv python find --no-project --system "$version" 2>/dev/null) && accepts --python "$found"; then
      echo "$found"
    elif ! download "$version"; then
      echo "$release needs a newer Python than the sandbox has, and Python $version could not be downloaded." >&2
      echo "Use an image that has it, or set UV_PYTHON_INSTALL_MIRROR." >&2
      return 1
    fi
    return
  done
  echo "$release" | resolve --python-version 3.15.99 >&2  # which fails, and says what the package needs
  return 1
}

python=$(readlink python)
accepts --python "$python" || python=$(other_python)
uv venv --quiet --no-project --clear --relocatable --python "$python" implementation/venv
uv pip install --quiet --compile-bytecode --python implementation/venv --requirements $wanted "$@"
