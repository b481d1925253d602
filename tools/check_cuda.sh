#!/usr/bin/env bash
# The CUDA tests and benchmark, from a checkout with nothing installed. It needs a CUDA build of
# PyTorch, CuPy, llvmlite, pytest, pytest-xdist, platformdirs and cloudpickle.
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
    for tool in memcheck racecheck synccheck; do
        compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "${pytest[@]}" tests/conformance/test_layouts.py -k "not long and not 31_bits"
    done
    exit
fi

status=0
export ELTWISE_TEST_BACKENDS="cupy torch-cuda" ELTWISE_TEST_CATALOGUE=1 ELTWISE_TEST_SEEDS=100
"${pytest[@]}" -n auto --maxprocesses 12 tests/conformance tests/gpu/test_cuda.py \
    -k "not simulated" || status=$?
"$PYTHON" -m benchmarks.cuda "$@"
exit "$status"
