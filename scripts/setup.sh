#!/usr/bin/env bash
# Installs what is missing of some groups of dependencies: Debian's packages, listed here, and
# Python's, listed in pyproject.toml, which go into the virtual environment VENV.
#
# Usage: scripts/setup.sh VENV GROUP...
# Set PYTHON to make the environment from another interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

base_packages="python3 python3-venv ca-certificates"
declare -A debian_packages=(
  [build]="cmake ninja-build ccache clang-22 lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools
           liblld-22-dev libpolly-22-dev libzstd-dev zlib1g-dev libcli11-dev libprotobuf-dev
           protobuf-compiler libflatbuffers-dev flatbuffers-compiler libzip-dev python3-dev"
  [unit]="libgtest-dev"
  [debug]="lldb-22"
  [test]="git gcc llvm-22-tools lldb-22 qemu-user libc6-dev-arm64-cross libgcc-12-dev-arm64-cross
          libc6-dev-riscv64-cross libgcc-12-dev-riscv64-cross
          libc6-dev-armhf-cross libgcc-12-dev-armhf-cross
          qemu-system-arm gcc-arm-none-eabi libnewlib-arm-none-eabi"
  [platforms]="wine wine64 wine64-preloader libwine-dev gcc-mingw-w64-x86-64-win32
               g++-mingw-w64-x86-64-win32 libstdc++-12-dev-armhf-cross
               chromium nodejs node-typescript wasi-libc libclang-rt-22-dev-wasm32
               libc++-22-dev-wasm32 libc++abi-22-dev-wasm32"
  [wheel]="bubblewrap git"
  [lint]="git clang-format-22 clang-tidy-22 libclang-22-dev"
  [bench]="g++" # For Inductor.
  [torch]=""
  [models]="pocketsphinx-testdata"
  [applications]="pocketsphinx-testdata"
  [fuzz]="libclang-rt-22-dev llvm-22"
  [mlgo]="cmake make dpkg-dev clang-22 lld-22 llvm-22 qemu-user libstdc++-12-dev-arm64-cross
          unicode-data python3-six"
)

fail() {
  echo "error: $*" >&2
  exit 1
}

is_debian_12() {
  grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release
}

install_debian_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      fail "sudo is missing; as root, run: apt-get update && apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || echo "warning: some package lists are out of date" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
    fail "apt failed; LLVM 22 comes from Debian's bookworm-security suite, which must be enabled"
}

explain_other_systems() {
  cat >&2 <<END
note: system packages are installed for you only on Debian 12. Elsewhere, install your system's
equivalents of these yourself, and set CMAKE_PREFIX_PATH if CMake does not find LLVM 22:
$(echo "$@" | fmt -w 96 | sed 's/^/  /')
END
}

# Each group leaves a copy of pyproject.toml behind, so that a second run needs no network.
install_python_packages() {
  local group=$1 stamp="$venv/installed-$1.toml"
  if grep -q "^$group = " pyproject.toml && ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing Python's packages for '$group' into $venv"
    "$venv/bin/python" -m pip install --quiet 'pip>=25.1' # the first to know dependency groups
    "$venv/bin/python" -m pip install --quiet --group "$group"
    cp pyproject.toml "$stamp"
  fi
}

(($# >= 2)) || fail "usage: $0 VENV GROUP..., with groups from: ${!debian_packages[*]}"
venv=$1
shift
wanted=$base_packages
for group in "$@"; do
  [[ -v debian_packages[$group] ]] || fail "there is no group '$group'"
  wanted+=" ${debian_packages[$group]}"
done
read -r -d '' -a packages <<<"$wanted" || true

if is_debian_12; then
  install_debian_packages "${packages[@]}"
  python=${PYTHON:-/usr/bin/python3}
else
  explain_other_systems "${packages[@]}"
  python=${PYTHON:-python3}
fi

if [[ ! -x $venv/bin/pip ]]; then
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "building needs Python 3.10 or later; set PYTHON to one"
  "$python" -m venv "$venv"
fi
for group in "$@"; do
  install_python_packages "$group"
done
