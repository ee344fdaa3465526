#!/bin/sh
# Build a virtual environment with vLLM, vllm-ascend and this checkout, from the repository's root:
#     examples/vllm_ascend/install.sh .venv-vllm
set -eu
venv=$1
here=$(dirname "$0")
pip() { "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }

"${PYTHON:-python3}" -m venv "$venv"
# torch goes first and alone, so that no other requirement gets to choose its version.
pip install torch==2.13.0
pip install torch==2.13.0 'setuptools>=78.1.1,<81' wheel hatchling editables
pip install --no-deps -r "$here/requirements.txt"
# vLLM without kernels of its own. Without the override it calls itself 0.35.0+empty, which pip discards.
VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=0.35.0 \
    pip install --no-deps --no-build-isolation --no-binary vllm vllm==0.35.0
pip install --no-deps vllm-ascend==0.35.0rc1
pip install --no-build-isolation --no-warn-conflicts torch==2.13.0 \
    -e . -e plugins/atb -e plugins/npu -e plugins/torchair -e plugins/cpu -e 'plugins/sim[triton]'

# vllm-ascend's own tests are in its source distribution, whose setup.py wants to be told a chip.
SOC_VERSION=ascend910b1 \
    pip download --no-deps --no-build-isolation --no-binary vllm-ascend --dest "$venv" vllm-ascend==0.35.0rc1
mkdir -p "$venv/vllm-ascend"
tar -xzf "$venv/vllm_ascend-0.35.0rc1.tar.gz" -C "$venv/vllm-ascend" --strip-components=1 vllm_ascend-0.35.0rc1/tests
