#!/usr/bin/env bash
# jetpack6.sh FOLDER: makes an environment like JetPack 6's, with the built wheel and no torch.
set -euo pipefail
environment=$(realpath -m "$1")
cd "$(dirname "$0")/.."

find_python() {
  for python in python3.10 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10.*/bin/python; do
    if "$python" -c 'import ensurepip, sqlite3' 2>/dev/null; then return; fi
  done
  if ! command -v micromamba >/dev/null; then
    echo "error: there is no Python 3.10; install python3.10-venv, or micromamba" >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$environment-python" --channel conda-forge python=3.10
  python=$environment-python/bin/python
}

find_python
"$python" -m venv --clear "$environment"
export PATH=$environment/bin:$PATH
pip install --quiet --upgrade pip build
python -m build --outdir "$environment/dist" . >"$environment/build.log" 2>&1 ||
  { cat "$environment/build.log"; exit 1; }
# The tests build their small graphs with onnx, which import-linter keeps out of the runtime.
# They compile the CUDA kernels with the NVVM of JetPack 6's CUDA 12.6, which needs no GPU.
pip install --quiet --constraint firmware_cfg/jetpack6.txt \
  "$(echo "$environment"/dist/*.whl)[cpu,cuda,realsense]" pytest hypothesis onnx uv \
  'cuda-bindings==12.*' 'nvidia-cuda-nvcc-cu12==12.6.*' 'nvidia-cuda-nvrtc-cu12==12.6.*'
python -c 'import importlib.util as u; assert not (u.find_spec("torch") or u.find_spec("open3d"))'
pip list 2>/dev/null | grep -E '^(numpy|onnxruntime|numba|numba-cuda) '
