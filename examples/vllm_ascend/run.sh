#!/bin/sh
# `opreg simulate` in the environment that install.sh built, set up so that vLLM keeps to this machine:
#     examples/vllm_ascend/run.sh examples/vllm_ascend/generate.py
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root=$(dirname "$(dirname "$here")")

# By default vLLM reports usage, and finds the host's address by opening a socket towards a public one.
export VLLM_NO_USAGE_STATS=1 VLLM_DO_NOT_TRACK=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
export VLLM_HOST_IP=127.0.0.1 VLLM_LOOPBACK_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
# Logs and caches go to a scratch home. A cached graph would hide a change to the code that made it.
export HF_HOME="${HF_HOME:-$root/.cache/huggingface}" HOME="${SCRATCH_HOME:-$root/.cache/vllm-home}"
export VLLM_DISABLE_COMPILE_CACHE=1 VLLM_WORKER_MULTIPROC_METHOD=spawn
export PYTHONPATH="$here/site${PYTHONPATH:+:$PYTHONPATH}"
mkdir -p "$HOME"

# vllm-ascend's wheel is built for A2. vLLM starts only if nine tenths of the card are free, and no more is
# free than the host has, so each card gets a third of that. A later --devices or --memory overrides these.
memory=$(awk '/^MemAvailable/ { printf "%dMiB", $2 / 3072 }' /proc/meminfo)
exec "${VLLM_VENV:-$root/.venv-vllm}/bin/opreg" simulate --chip 910B --devices 2 --memory "$memory" "$@"
