#!/usr/bin/env bash
# The CUDA tests and benchmark, from a checkout with nothing installed. It needs a CUDA build of
# PyTorch, CuPy, llvmlite, pytest, pytest-xdist, platformdirs and cloudpickle. Without SciPy and
# ml_dtypes, the sweep of the error bounds is skipped.
#
#   tools/check_cuda.sh [arguments of benchmarks.cuda]
#   tools/check_cuda.sh sanitize      the layouts under compute-sanitizer instead
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
pytest=("${PYTHON:=python3}" -m pytest -q -p no:cacheprovider)

if [ "${1-}" = sanitize ]; then
    # Without PyTorch's pool, an access past an array cannot land in its neighbour unseen.
    export ELTWISE_TEST_BACKENDS=torch-cuda PYTORCH_NO_CUDA_MEMORY_CACHING=1
    # NVIDIA's bindings ask the driver for functions that it may lack, which is no error of ours.
    for tool in memcheck racecheck synccheck; do
        compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
            "${pytest[@]}" tests/conformance/test_layouts.py -k "not long and not 31_bits"
    done
    exit
fi

status=0
export ELTWISE_TEST_BACKENDS="cupy torch-cuda" ELTWISE_TEST_CATALOGUE=1 ELTWISE_TEST_SEEDS=100
# Both libraries run the same kernels, so one sweep of the catalogue is enough.
"${pytest[@]}" -n auto --maxprocesses 12 tests/conformance tests/gpu/test_cuda.py \
    -k "not simulated and not (their_bounds and cupy)" || status=$?
"$PYTHON" -m benchmarks.cuda "$@"
exit "$status"
