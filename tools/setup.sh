# What the other scripts share. They source it, and it moves to the repository's root.
#
#   GRADC_BUILD_DIR     where to build (default: build)
#   GRADC_VENV          the Python environment (default: .venv)
#   GRADC_NO_INSTALL=1  install no system packages, because you have installed their equivalents
#   CC, CXX             the compilers of a new build folder (default: clang-22)

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export GRADC_BUILD_DIR=${GRADC_BUILD_DIR:-build}
GRADC_VENV=${GRADC_VENV:-.venv}

BUILD_PACKAGES=(
  ccache clang-22 cmake flatbuffers-compiler g++ libcsv-dev libcxxopts-dev libdlpack-dev libexif-dev
  libflatbuffers-dev libjpeg-dev libmlir-22-dev libonnx-dev libpng-dev libprotobuf-dev
  libprotozero-dev libutf8proc-dev libzstd-dev lld-22 llvm-22-dev mlir-22-tools ninja-build
  nlohmann-json3-dev zlib1g-dev
)
TEST_PACKAGES=(
  dpkg-dev file g++-aarch64-linux-gnu git libclang-rt-22-dev libgmock-dev libgtest-dev
  libopenmpi-dev llvm-22-tools make openmpi-bin pkgconf python3-dev python3-venv qemu-user time
)
WHEEL_PACKAGES=(liblld-22-dev python3-dev python3-venv)
PLATFORM_PACKAGES=(chromium g++-mingw-w64-x86-64-posix googletest nodejs wine wine64)
LINT_PACKAGES=(clang-format-22 clang-tidy-22 git nodejs)
DATA_PACKAGES=(dataset-fashion-mnist)
JOB_PACKAGES=(asterisk-core-sounds-en asterisk-core-sounds-en-wav fortunes openclipart-png)

say() { printf '\n==> %s\n' "$*" >&2; }

# Runs a command under a title, and tells how long it took. GRADC_TIMES names a file for that too.
stage() {
  local start=$SECONDS status=0
  say "$1"
  "${@:2}" || status=$?
  printf '%5d s  %s\n' $((SECONDS - start)) "$1" | tee -a "${GRADC_TIMES:-/dev/null}" >&2
  return $status
}

explain_packages() {
  cat >&2 <<END

$1

gradc needs LLVM and MLIR 22 with their headers, Clang 22, CMake 3.25, Ninja, and the development
files of ONNX, protobuf, protozero, cxxopts, DLPack, FlatBuffers, libcsv, libexif, libjpeg, libpng,
nlohmann/json, utf8proc and zlib. Its tests also need GoogleTest, Python 3.11, Open MPI, cross compilers
for AArch64 and Windows, QEMU, Wine, Node and Chromium. By their names in Debian, this script lacks:

  ${*:2}

Install those or your system's equivalents, then run it again with GRADC_NO_INSTALL=1.
END
  exit 1
}

install_packages() {
  [[ -n ${GRADC_NO_INSTALL:-} ]] && return
  command -v apt-get >/dev/null || explain_packages "This system has no apt-get." "$@"

  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || explain_packages "Installing needs root or sudo." "${missing[@]}"
    as_root=(sudo)
  fi

  say "Missing: ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq || true
  stage "Installing system packages" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null ||
    explain_packages "apt-get could not install them." "${missing[@]}"
}

# Installs requirements/NAME.txt for each name, and puts the environment on the PATH.
install_python() {
  [[ -x $GRADC_VENV/bin/pip ]] || python3 -m venv "$GRADC_VENV"
  PATH=$(cd "$GRADC_VENV/bin" && pwd):$PATH
  local name files=()
  for name; do files+=(-r "requirements/$name.txt"); done
  stage "Installing Python packages: $*" \
    pip install --quiet --disable-pip-version-check "${files[@]}"
}

NO_EMSCRIPTEN="WebAssembly needs Emscripten 4: put its emcc on the PATH, or install micromamba."

# Takes the Emscripten on the PATH if it is new enough, and otherwise conda-forge's. Links it as
# emscripten in the build folder, and sets EMSCRIPTEN_ROOT. Fails if there is none.
install_emscripten() {
  EMSCRIPTEN_ROOT=$(realpath -m "$GRADC_BUILD_DIR")/emscripten
  [[ -x $EMSCRIPTEN_ROOT/emcc ]] && return
  local emcc=emcc own=${EMSCRIPTEN_ROOT%/*}/conda
  if ! emcc --version 2>/dev/null | grep -qE '^emcc .*\) ([4-9]|[1-9][0-9])\.'; then
    [[ -z ${GRADC_NO_INSTALL:-} ]] && command -v micromamba >/dev/null || return
    local create=(micromamba create --yes --quiet -c conda-forge --prefix)
    stage "Installing Emscripten" "${create[@]}" "$own" emscripten=4.0.9 || return
    # That package asks for an older Binaryen than its own optimised links need.
    "${create[@]}" "$own-binaryen" binaryen=121 || return
    printf "\nBINARYEN_ROOT = '%s'\n" "$own-binaryen" >>"$(dirname "$(realpath "$own/bin/emcc")")/.emscripten"
    emcc=$own/bin/emcc
  fi
  ln -sfn "$(dirname "$(realpath "$(command -v "$emcc")")")" "$EMSCRIPTEN_ROOT"
}

# Takes arguments for CMake.
configure() {
  if [[ -f $GRADC_BUILD_DIR/CMakeCache.txt ]]; then
    cmake -B "$GRADC_BUILD_DIR" --log-level=WARNING "$@"
    return
  fi
  if [[ -z ${CXX:-} ]] && command -v clang++-22 >/dev/null; then
    local -x CC=clang-22 CXX=clang++-22
    command -v ld.lld-22 >/dev/null && local -x LDFLAGS="-fuse-ld=lld ${LDFLAGS:-}"
  fi
  cmake -G Ninja -B "$GRADC_BUILD_DIR" --log-level=WARNING "$@"
}

# With the tests, and the Python package for the environment on the PATH.
configure_all() {
  configure -DGRADC_BUILD_TESTS=ON -DGRADC_BUILD_COMPILER=ON \
    -DGRADC_PYTHON="$(command -v python)" "$@"
}

# Takes the targets to build, or builds all.
build() {
  stage "Building in $GRADC_BUILD_DIR" \
    cmake --build "$GRADC_BUILD_DIR" --parallel "$(nproc)" ${1:+--target "$@"}
}
