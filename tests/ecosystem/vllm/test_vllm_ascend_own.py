"""vllm-ascend's own device tests, unedited, from its source distribution."""

import sys
from pathlib import Path

import vllm_models as models
from vllm_launch import assert_ends_cleanly, launched

SOURCE = Path(sys.prefix) / "vllm-ascend"


def test_attention_precision(tmp_path):
    # The test reads only the sizes of this model, and a folder of its name comes before the hub.
    config = models.CONFIGS["qwen3"]()
    config.update(
        {"architectures": ["Qwen3ForCausalLM"], "max_position_embeddings": 4096, "dtype": "bfloat16"}
    )
    config.save_pretrained(tmp_path / "Qwen/Qwen3-8B")
    file = SOURCE / "tests/e2e/pull_request/one_card/test_attention_v1_precision.py"
    # Its conftest.py imports much that only other tests need.
    options = ["-c", "/dev/null", "--noconftest", "-p", "no:cacheprovider", "--tb=short", "-k", "not large"]
    with launched(tmp_path, "-m", "pytest", *options, "--rootdir", SOURCE, file) as process:
        assert_ends_cleanly(process)
    assert " 37 passed" in (tmp_path / "log").read_text()
