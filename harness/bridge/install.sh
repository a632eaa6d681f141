# Installs a bridge's requirements into ./lib and links ./python. Runs in the bootstrap directory.
set -eu

# For an image that has no uv. Its version also decides which Python 3.13 is fetched, if one is needed.
uv_version=0.14.0

if ! command -v uv >/dev/null; then
  if python3 -m pip --version >/dev/null 2>&1; then
    python3 -m pip install --quiet --disable-pip-version-check --target .uv "uv==$uv_version"
  else
    curl -LsSf "https://astral.sh/uv/$uv_version/install.sh" | UV_UNMANAGED_INSTALL="$PWD/.uv/bin" sh
  fi
  PATH="$PWD/.uv/bin:$PATH"
fi

find_python() { uv python find --no-project --system '>=3.11'; }
if ! python=$(find_python 2>/dev/null); then
  export UV_PYTHON_INSTALL_DIR="$PWD/.python"
  uv python install --no-bin 3.13
  python=$(find_python)
fi

# The interpreter itself, not a shim or a virtual environment that may later go.
ln -sf "$("$python" -c 'import os, sys; print(os.path.realpath(sys.executable))')" python
rm -rf lib
uv pip install --quiet --python ./python --target lib --requirements requirements.txt
# The directory may be read-only when the bridge runs. `--check` compiles what is used of lib.
./python -I -m compileall -q src
