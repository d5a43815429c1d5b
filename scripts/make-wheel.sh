#!/usr/bin/env bash
# Writes a manylinux wheel into FOLDER. It builds in an existing build folder, so that nothing is
# compiled twice.
#
# Usage: scripts/make-wheel.sh BUILD FOLDER
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
if [[ $# != 2 || ! -f $1/CMakeCache.txt ]]; then
  echo "usage: $0 BUILD FOLDER, where BUILD is what \`make build\` has made" >&2
  exit 1
fi
build=$(realpath "$1")
python=$(sed -n 's/^Python_EXECUTABLE:[A-Z]*=//p' "$build/CMakeCache.txt")
"$repository/scripts/setup.sh" .venv wheel

# The wheel's build leaves its own settings in CMake's cache, so the old one is put back.
scratch=$(mktemp -d)
cp "$build/CMakeCache.txt" "$scratch"
trap 'cp "$scratch/CMakeCache.txt" "$build"; rm -rf "$scratch"' EXIT
"$python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" \
  --config-settings build-dir="$build" \
  --config-settings cmake.define.TENCAST_INSTALL_DEPENDENCIES=OFF "$repository"

# It copies in the libraries that manylinux does not promise, and gives the oldest tag that fits.
PATH=$repository/.venv/bin:$PATH auditwheel repair --wheel-dir "$2" "$scratch"/tencast-*.whl
