"""These tests run in the environment that `make test-vllm` builds, and are not collected in any other."""

import sys
from importlib.metadata import distributions
from pathlib import Path

if list(distributions(name="vllm-ascend")):
    sys.path.append(str(Path(__file__).parents[3] / "examples/vllm_ascend"))
else:
    collect_ignore_glob = ["*"]
