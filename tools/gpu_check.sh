#!/usr/bin/env bash
# Tests and times the CUDA back end. Only `headers` needs a network or installs anything.
set -euo pipefail
cd "$(dirname "$0")/.."
report=${DY2ST_REPORT:-bench/results/gpu-check.txt}
limit=570

usage() {
  cat >&2 <<END
usage: ./dev gpu-check headers    copy xbyak and pybind11 to .headers/, for a machine with no network
       ./dev gpu-check build      build with the installed Python, and without oneDNN
       ./dev gpu-check test       compare the tests' programs with eager, on CUDA tensors
       ./dev gpu-check sanitize   run some of them under compute-sanitizer
       ./dev gpu-check bench SET [OPTION...]
Each stage builds first, and adds its output to $report.
END
  exit 2
}

copy_headers() {
  ./dev build graph
  rm -rf .headers
  mkdir .headers
  dpkg-query -L libxbyak-dev | grep -E '/(include|cmake)/' | xargs tar -cP --no-recursion | tar -x -C .headers 2>/dev/null
  cp -r .venv/lib/python*/site-packages/pybind11 .headers
}

build() {
  [ -d .headers ] || { echo "Run ./dev gpu-check headers first, and bring .headers/ along" >&2; return 1; }
  [ -f build-gpu/build.ninja ] || cmake -B build-gpu -G Ninja --log-level=WARNING -DDY2ST_ONEDNN=OFF \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DFETCHCONTENT_FULLY_DISCONNECTED=ON \
    -DCMAKE_PREFIX_PATH="$PWD/.headers/usr;$PWD/.headers" -DPython_EXECUTABLE="$(command -v python3)"
  cmake --build build-gpu -j "$(nproc)" -- --quiet
}

# The rest of the stage's time. An interrupt lets pytest print the failures that it has met.
limited() { timeout -s INT -k 20 $((limit > SECONDS ? limit - SECONDS : 1)) "$@"; }

sanitize() {
  # Without torch's cache, each allocation has bounds of its own.
  for tool in memcheck racecheck synccheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 limited compute-sanitizer --tool $tool --error-exitcode 1 \
      --kernel-name regex='^kernel[0-9]+$' python3 -m pytest -q -m 'not heavy' \
      tests/cuda/test_running.py tests/cuda/test_large.py
  done
}

run() {
  echo "== $* at $(date -u +%FT%TZ)"
  build
  [ "$1" != build ] || return 0
  python3 -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
  case $1 in
    test) limited python3 -m pytest -q -rs tests/cuda ;;
    sanitize) sanitize ;;
    bench) limited python3 -m bench --device cuda --rounds 5 "${@:2}" ;;
  esac
}

export DY2ST_CUDA=1
case "${1:-} $#" in
  "headers 1") copy_headers ;;
  "bench 1") usage ;;
  "build 1" | "test 1" | "sanitize 1" | "bench "*)
    mkdir -p "$(dirname "$report")"
    run "$@" 2>&1 | tee -a "$report"
    ;;
  *) usage ;;
esac
