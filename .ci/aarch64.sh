#!/usr/bin/env bash
# Checks, from metadata alone, that a Jetson finds a wheel for all that a robot needs. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

resolve() {
  uv pip compile --quiet --no-header --no-annotate --only-binary :all: \
    pyproject.toml - --extra realsense --extra cuda "$@" |
    grep -E '^(cuda-bindings|numpy|numba|onnxruntime|pyrealsense2)' | xargs
}

# NVIDIA's index for JetPack 6 may be out of reach, so the CPU build stands in for its GPU build.
echo 'cuda-bindings==12.*' |
  resolve --python-version 3.10 --python-platform aarch64-manylinux_2_35 \
    --extra cpu --constraints firmware_cfg/jetpack6.txt
printf '%s\n' 'cuda-bindings==13.*' onnxruntime-gpu |
  resolve --python-version 3.12 --python-platform aarch64-manylinux_2_39
