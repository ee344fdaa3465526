"""Runs under the simulator: generates for the job in a JSON file, and writes the outcome to another."""

import json
import os
import sys
from pathlib import Path

from generate import engine


def main(job_file, outcome_file):
    # This saves a process its long imports. The server's test has the engine in a process of its own.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    job = json.loads(Path(job_file).read_text())
    with engine(job["model"], skip_tokenizer_init=True, **job["options"]) as llm:
        from vllm import SamplingParams

        greedy = SamplingParams(temperature=0, max_tokens=job["tokens"], ignore_eos=True, detokenize=False)
        results = llm.generate([{"prompt_token_ids": ids} for ids in job["prompts"]], greedy)
    Path(outcome_file).write_text(json.dumps([list(result.outputs[0].token_ids) for result in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
