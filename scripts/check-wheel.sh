#!/usr/bin/env bash
# Builds a wheel from an existing build folder, so that nothing is compiled twice, and checks that it
# works in a fresh environment outside the checkout, with no library of LLVM's or protobuf's.
#
# Usage: scripts/check-wheel.sh [BUILD]
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
build=$(realpath "${1:-$repository/build}")

fail() {
  echo "error: $*" >&2
  exit 1
}
cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

[[ -f $build/CMakeCache.txt ]] || fail "$build is not a build folder; run \`make build\`"
python=$(cached Python_EXECUTABLE)
scratch=$(mktemp -d)

# The wheel's build leaves its own settings in CMake's cache, so the old one is put back.
cp "$build/CMakeCache.txt" "$scratch"
trap 'cp "$scratch/CMakeCache.txt" "$build"; rm -rf "$scratch"' EXIT
"$python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" \
  --config-settings build-dir="$build" "$repository"

cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH
export TENCAST_CACHE_DIR=$scratch/cache
"$python" -m venv venv
venv/bin/pip install --quiet tencast-*.whl
package=$(venv/bin/python -c 'import tencast; print(tencast.__path__[0])')

# What the loader would take from outside the package.
outside=$(ldd "$package"/bin/* "$package"/*.so | grep '=>' | grep -vF "$package/" |
  grep -vE '^\s*lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|crypto)\.so' || true)
[[ -z $outside ]] || fail "the wheel needs libraries that it does not carry: $outside"
[[ -f $package/py.typed && -f $package/_native.pyi ]] || fail "the wheel lacks its types"

cp "$repository/examples/demo/digits.onnx" .
venv/bin/tencast compile digits.onnx -o bundle --with-pool >/dev/null
venv/bin/tencast bench bundle --runs 1 >/dev/null
CXX=$(command -v clang++-22 || echo c++) PATH=$PWD/venv/bin:$PATH \
  cmake -G Ninja -S "$repository/examples/cmake" -B example >/dev/null
cmake --build example >/dev/null
example/read_digit <"$repository/examples/demo/digit.txt" >/dev/null
# The plugin and the policies come with it, and need none of the extra's packages.
flags=$(venv/bin/tencast mlgo flags --arch "$(uname -m | tr _ -)")
# shellcheck disable=SC2086
$(command -v clang-22 || echo clang) -O2 $flags -Ibundle -c "$repository/examples/demo/main.c"
echo 'module {}' | venv/bin/tencast-opt | grep module >/dev/null
# The commands of a wheel are Python scripts, and its library has no symbols but those it exports.
$(command -v lldb-22 || echo lldb) --batch --no-lldbinit \
  -O 'settings set target.disable-aslr false' -O 'settings set symbols.enable-external-lookup false' \
  -o "command script import $(venv/bin/tencast --lldb-script)" \
  -o 'tencast break-on-pattern fuse-epilogue' -o run -o 'tencast backtrace' -- \
  venv/bin/python venv/bin/tencast compile digits.onnx -o bundle --mlir-enable-debugger-hook \
  </dev/null >lldb.log 2>&1 || true
grep -q '#1 pass-execution fuse' lldb.log || fail "LLDB did not stop in the wheel: $(cat lldb.log)"
venv/bin/python - <<'END'
import numpy as np
import tencast
from tencast._internal import interpret

for source in ("digits.onnx", "bundle"):
    session = tencast.InferenceSession(source)
    (port,) = session.get_inputs()
    feeds = {port.name: np.random.default_rng(0).random(port.shape, np.float32)}
    expected = interpret("digits.onnx", feeds)[0]
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-4, atol=1e-5)
END
echo "The wheel works: $(du -h tencast-*.whl | tr '\t' ' ')"
