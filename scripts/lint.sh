#!/usr/bin/env bash
# Runs every linter, and fails if any of them complains. `make lint` prepares what they need.
#
# Usage: scripts/lint.sh [--fix | PATH...]
# --fix only formats. With paths, clang-tidy, which is the slow one, reads only the batches of the
# files there.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
PATH=$PWD/.venv/bin:$PATH

# The files that git tracks or would add, less those that are deleted.
sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | grep -vxFf <(git ls-files --deleted)
}

# tests/released keeps headers as earlier releases generated them.
mapfile -t c_family < <(sources '*.c' '*.cpp' '*.h' ':!tests/released')
mapfile -t typed_python < <(sources '*.py' ':!tests')

if [[ ${1-} == --fix ]]; then
  clang-format-22 -i "${c_family[@]}" && ruff check --select I --fix --quiet . && ruff format .
  exit
fi

plugin=build/skip-system-headers.so
build_plugin() {
  local source=scripts/SkipSystemHeaders.cpp
  [[ $plugin -nt $source ]] || clang++-22 -std=c++20 -DNDEBUG -shared -fPIC \
    -isystem "$(llvm-config-22 --includedir)" $source -o $plugin
}

# clang-tidy counts the warnings that it hides in system headers even when told to be quiet.
tidy() {
  xargs -r -P "$(nproc)" -I FILE clang-tidy-22 --quiet --load=$plugin FILE "$@" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d'
}

# Replaces each file's name with that of the batch in which CMake compiles it, if there is one.
to_batches() {
  local batches file
  mapfile -t batches < <(sed -n 's|^ *"file": "\(.*/Unity/.*\)",\?$|\1|p' build/compile_commands.json)
  while read -r file; do
    grep -lF "/$file\"" "${batches[@]}" /dev/null || echo "$file"
  done | sort -u
}

# C++ is compiled as CMake does it, with the precompiled header. C files and examples stand alone.
# Programs for Windows are left out, since only `make test-platforms` installs their headers.
# So is a board's start-up code, which names the registers of Arm.
tidy_cpp() {
  sources "$@" | sed -n '/^examples/d; /^scripts/d; /\.cpp$/p' | to_batches | tidy -p build
}
tidy_alone() {
  local includes=(-Iruntime -isystem build/demo -isystem build/vad/out -isystem build/text/out
    -isystem build/reach -isystem build/cuda/out -isystem build/wavenet/out
    -isystem build/forest/out -isystem build/mpc)
  local status=0
  sources "$@" | sed -n '/\/windows\//d; /\.c$/p' | tidy -- -std=c99 "${includes[@]}" || status=1
  sources "$@" | sed -n '/\/board\.cpp$/d; /^examples.*\.cpp$/p' |
    tidy -- -std=c++17 "${includes[@]}" || status=1
  return $status
}

failed=()
check() {
  local name=$1
  shift
  echo "== $name"
  "$@" || failed+=("$name")
}

mypy --strict "${typed_python[@]}" & # It would leave the other cores idle.
mypy_job=$!
check "clang-format" clang-format-22 --dry-run --Werror "${c_family[@]}"
check "order of includes" scripts/check_includes.py
check "ruff format" ruff format --check .
check "ruff check" ruff check .
check "clang-tidy's plugin" build_plugin
check "clang-tidy on C and examples" tidy_alone "$@"
check "clang-tidy on C++" tidy_cpp "$@"
check "mypy" wait $mypy_job

if ((${#failed[@]})); then
  printf 'error: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
