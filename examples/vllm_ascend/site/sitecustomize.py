"""Placeholders for two packages that vllm-ascend imports for other models, in each process that run.sh starts."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

ABSENT = [name for name in ("torchvision", "fla_npu") if PathFinder.find_spec(name) is None]


class Placeholder(ModuleType):
    """Has every attribute, and cannot be called."""

    def __getattr__(self, name: str) -> "Placeholder":
        if name.startswith("__"):
            raise AttributeError(name)
        return Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"This model needs {self.__name__}, which is only a placeholder here.")


class Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ABSENT else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Placeholder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def find_real_spec(name: str, package: str | None = None) -> ModuleSpec | None:
    """A library that probes, as transformers does, keeps to its path without these packages."""
    return None if name.partition(".")[0] in ABSENT else find_any_spec(name, package)


sys.meta_path.append(Importer())
find_any_spec, importlib.util.find_spec = importlib.util.find_spec, find_real_spec
