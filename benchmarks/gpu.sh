#!/usr/bin/env bash
# On a machine with a GPU: the GPU tests, the GPU benchmark, and compute-sanitizer on the tests.
#
#   benchmarks/gpu.sh [tests] [benchmark] [memcheck] [racecheck]     (default: all, in this order)
#
# Needs ctcaudit's cuda12 or cuda13 extra, pytest, and a CUDA build of torch. PYTHON names the
# interpreter, and STEP_SECONDS is each step's time limit (default 300). Every step runs even if an
# earlier one failed. The exit code is 1 if any did, and 2 if there is no working GPU at the start.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export CTCAUDIT_REQUIRE_GPU=1  # a test that finds no GPU then fails instead of skipping
python=${PYTHON:-python3}
seconds=${STEP_SECONDS:-300}

steps=("$@")
[ $# -gt 0 ] || steps=(tests benchmark memcheck racecheck)
for step in "${steps[@]}"; do
  case $step in
    tests | benchmark | memcheck | racecheck) ;;
    *) echo "error: no step '$step'. Give tests, benchmark, memcheck or racecheck." >&2; exit 2 ;;
  esac
done

limited() { timeout --verbose --kill-after 10 "$seconds" "$@" </dev/null; }

require_gpu='
import sys
from ctcaudit.ctc.cuda import open_cuda
from ctcaudit.errors import DeviceError
try:
    print(open_cuda().identity)
except DeviceError as error:
    sys.exit(f"error: {error}")
'
limited "$python" -c "$require_gpu" || exit 2

# The CUDA toolkit's copy, or else that of the wheel nvidia-cuda-sanitizer-api.
find_sanitizer() {
  command -v compute-sanitizer && return
  local packages candidate
  packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  for candidate in "${CUDA_PATH:-/usr/local/cuda}"/bin/compute-sanitizer \
    "$packages"/nvidia/*/compute-sanitizer/compute-sanitizer; do
    [ -x "$candidate" ] && echo "$candidate" && return
  done
  echo "error: no compute-sanitizer. Run: $python -m pip install nvidia-cuda-sanitizer-api" >&2
  return 1
}

# CuPy's pool rounds sizes up and shares blocks, which would hide an overrun: turn it off.
# API errors are left to CuPy, which raises those that matter and provokes others on purpose.
sanitize() {
  local sanitizer
  sanitizer=$(find_sanitizer) || return
  limited "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no "$python" -c "
$require_gpu
import cupy, pytest
import ctcaudit.ctc.cuda.gpu
cupy.cuda.set_allocator(None)
ctcaudit.ctc.cuda.gpu.rounded_size = int
sys.exit(pytest.main(sys.argv[1:]))" -q -m gpu "${@:2}"
}

# Only the files that have such tests, as others import packages that this machine may lack.
tests() {
  limited "$python" -m pytest -q -m gpu tests/ctc/cuda tests/ctc/test_backends.py \
    tests/api/test_losses.py tests/torch/test_{drop_in,linear,modes,on_gpu}.py
}

benchmark() { limited "$python" benchmarks/gpu.py; }

memcheck() {
  sanitize memcheck tests/ctc/cuda tests/ctc/test_backends.py -k "not (current_stream or pool)"
}

# racecheck is far slower, and watches shared memory, which these tests use in every way.
racecheck() {
  sanitize racecheck tests/ctc/cuda/test_boundaries.py -k \
    "vocabulary_sizes or prefetch or short_labels or (label_lengths and not (4095 or 4096 or 5000))"
}

failed=()
for step in "${steps[@]}"; do
  echo "== $step (at $SECONDS s)"
  "$step" || failed+=("$step")
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}"; exit 1; }
echo "passed: ${steps[*]}"
