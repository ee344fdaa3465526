"""Generates text with vLLM and the unmodified vllm-ascend, on the simulated npu. Start it with run.sh."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M"
SETTINGS = {
    "dtype": "float16",
    "max_model_len": 256,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 128,
    # Otherwise the cache takes most of the memory that the device reports.
    "kv_cache_memory_bytes": 64 * 2**20,
    # Otherwise vllm-ascend tries to pin CPUs, stop irqbalance and rewrite the host's interrupt affinities.
    "additional_config": {"enable_cpu_binding": False},
}


@contextmanager
def engine(model: str, **options: Any) -> Iterator[Any]:
    if "VLLM_HOST_IP" not in os.environ:
        raise SystemExit("Start this with examples/vllm_ascend/run.sh, which keeps vLLM off the network.")
    from vllm import LLM

    additional = SETTINGS["additional_config"] | options.pop("additional_config", {})
    llm = LLM(model, **SETTINGS | options | {"additional_config": additional})
    try:
        yield llm
    finally:
        # Left to the interpreter's exit, this can hang.
        llm.llm_engine.engine_core.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=["The capital of France is", "def fibonacci(n):"])
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--tokens", type=int, default=16, help="how many to generate for each prompt")
    parser.add_argument("--eager", action="store_true", help="neither compile nor capture graphs")
    options = parser.parse_args()
    with engine(options.model, enforce_eager=options.eager) as llm:
        from vllm import SamplingParams

        results = llm.generate(options.prompts, SamplingParams(temperature=0, max_tokens=options.tokens))
    for result in results:
        print(f"{result.prompt!r} -> {result.outputs[0].text!r}")


if __name__ == "__main__":
    main()
