#!/usr/bin/env bash
# Makes the wheel, audits it, and uses it in empty environments outside the checkout: on the build's
# Python with the newest NumPy, and on the oldest Python with the oldest NumPy.
#
# Usage: scripts/check-wheel.sh [--bare] [--git] [BUILD]
#   --bare  Adds the newest Python, and runs it and the oldest in a root that has only the libraries
#           which manylinux promises. That takes the right to make namespaces.
#   --git   Also checks `pip install` of the last commit by its git URL, which builds everything.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
tools=$repository/.venv/bin
# What docs/install.md promises.
tags=cp310-abi3-manylinux_2_34
oldest_python=3.10
oldest_numpy=1.23

fail() {
  echo "error: $*" >&2
  exit 1
}

bare=false git=false build=$repository/build
for argument in "$@"; do
  case $argument in
  --bare) bare=true ;;
  --git) git=true ;;
  -*) fail "usage: $0 [--bare] [--git] [BUILD]" ;;
  *) build=$(realpath "$argument") ;;
  esac
done

# Makes the current folder a new one, NAME, with an environment of PYTHON that holds REQUIREMENTs.
enter() {
  local name=$1 python=$2
  mkdir "$scratch/$name"
  cd "$scratch/$name"
  cp "$repository/examples/demo/digits.onnx" "$repository/scripts/use_installed.py" .
  "$python" -m venv --without-pip venv
  "$tools/pip" --python venv/bin/python install --quiet --no-compile "${@:3}"
}

# Runs a command with no files but the current folder, the Pythons and manylinux's libraries.
in_bare_root() {
  local name path mounts=() folder
  folder=$(dirname "$(ldd /bin/sh | awk '$1 == "libc.so.6" { print $3 }')")
  for name in c.so.6 m.so.6 dl.so.2 rt.so.1 pthread.so.0 util.so.1 gcc_s.so.1 stdc++.so.6 z.so.1; do
    mounts+=(--ro-bind "$folder/lib$name" "$folder/lib$name")
  done
  path=$(ldd /bin/sh | awk '$1 ~ /^\/.*ld-/ { print $1 }')
  bwrap --unshare-net --clearenv --dev /dev --ro-bind /proc /proc --tmpfs /tmp "${mounts[@]}" \
    --ro-bind "$path" "$path" --ro-bind "$pythons" "$pythons" --bind "$PWD" "$PWD" "$@"
}

# Uses the wheel, and further REQUIREMENTs, on conda-forge's Python VERSION.
check_on() {
  local version=$1 confine=()
  [[ -x $pythons/$version/bin/python ]] ||
    "$tools/python" "$repository/scripts/install_python.py" "$version" "$pythons/$version"
  enter "$version" "$pythons/$version/bin/python" "$wheel" "${@:2}"
  if $bare; then confine=(in_bare_root); fi
  "${confine[@]}" "$PWD/venv/bin/python" use_installed.py
}

# What works together with CMake, clang and LLDB. It needs the bundle of use_installed.py.
check_with_tools() {
  CXX=$(command -v clang++-22 || echo c++) PATH=$PWD/venv/bin:$PATH \
    cmake -G Ninja -S "$repository/examples/cmake" -B example >/dev/null
  cmake --build example >/dev/null
  example/read_digit <"$repository/examples/demo/digit.txt" >/dev/null
  # The plugin and the policies come with it, and need none of the extra's packages.
  local flags
  flags=$(venv/bin/tencast mlgo flags --arch "$(uname -m | tr _ -)")
  # shellcheck disable=SC2086
  $(command -v clang-22 || echo clang) -O2 $flags -Ibundle -c "$repository/examples/demo/main.c"
  # The commands of a wheel are Python scripts, and its library has no symbols but those it exports.
  $(command -v lldb-22 || echo lldb) --batch --no-lldbinit \
    -O 'settings set target.disable-aslr false' \
    -O 'settings set symbols.enable-external-lookup false' \
    -o "command script import $(venv/bin/tencast --lldb-script)" \
    -o 'tencast break-on-pattern fuse-epilogue' -o run -o 'tencast backtrace' -- \
    venv/bin/python venv/bin/tencast compile digits.onnx -o bundle --mlir-enable-debugger-hook \
    </dev/null >lldb.log 2>&1 || true
  grep -q '#1 pass-execution fuse' lldb.log || fail "LLDB did not stop: $(cat lldb.log)"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH
export TENCAST_CACHE_DIR=$scratch/cache
pythons=$build/pythons

"$repository/scripts/make-wheel.sh" "$build" "$scratch" 2>"$scratch/log" ||
  fail "$(<"$scratch/log")"
wheel=$(echo "$scratch"/tencast-*.whl)
[[ $wheel == *-${tags}_* ]] ||
  fail "${wheel##*/} is not $tags; \`objdump -T\` shows which symbols have newer versions"
"$tools/abi3audit" --strict --verbose "$wheel"

enter own "$tools/python" "$wheel"
for file in $(git -C "$repository/python" ls-files tencast); do
  compgen -G "venv/lib/*/site-packages/$file" >/dev/null || fail "the wheel lacks $file"
done
venv/bin/python use_installed.py
check_with_tools
check_on $oldest_python "numpy==$oldest_numpy.*"
if $bare; then check_on newest; fi
echo "The wheel works: ${wheel##*/}, $(du -h "$wheel" | cut -f1)"

if $git; then
  enter git "$tools/python" "git+file://$repository"
  venv/bin/python use_installed.py
  check_with_tools
  echo "So does an installation from the git URL"
fi
