#!/usr/bin/env bash
# Builds the fuzzer into build-fuzz, and runs it. `make fuzz` prepares what it needs.
# The corpus grows from run to run, and an input that fails is kept in build-fuzz/findings.
#
# Usage: scripts/fuzz.sh SECONDS [LIBFUZZER_FLAG...]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
build=build-fuzz

[[ -f $build/build.ninja ]] || cmake -G Ninja -B $build --log-level=WARNING \
  -DPython_EXECUTABLE="$python" -DTENCAST_BUILD_TESTS=OFF -DTENCAST_FUZZ=ON
cmake --build $build --target tencast-fuzz
[[ -d $build/seeds ]] || PYTHONPATH=tests/python "$python" tests/fuzz/seeds.py $build/seeds
mkdir -p $build/corpus $build/findings

# A slow refusal or a huge allocation is a finding too.
exec $build/bin/tencast-fuzz -max_total_time="$1" -timeout=20 -rss_limit_mb=4096 -max_len=32768 \
  -artifact_prefix=$build/findings/ -print_funcs=0 "${@:2}" $build/corpus $build/seeds
