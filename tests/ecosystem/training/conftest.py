"""These tests run in the environment that `make test-training` builds, and are not collected in any other."""

from importlib.metadata import distributions

if not list(distributions(name="llamafactory")):
    collect_ignore_glob = ["*"]
