"""Checks torch_catlass: its libraries, the compiler and cache behind its kernels, and that it loads."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import importlib_metadata

from opreg_ascend.checks.machine import THIS_MACHINE
from opreg_ascend.checks.releases import install_cure, numbers
from opreg_ascend.chips import ARCHITECTURES, architecture_of
from opreg_catlass.vendor import MODULE, VENDOR
from opreg_core import Finding
from opreg_core.doctor import probes, system

_CANN_HOME, _CACHE = "ASCEND_HOME_PATH", "CATLASS_JIT_CACHE_DIR"
_COMPILER_FOLDERS = ("compiler/bin", "tools/bisheng_compiler/bin", "bin")
_JIT_LIBRARIES = ("libcatlass_kernel_jit_compiler.so", "libcatlass_kernel_jit.so")
_OLDEST_CANN = {2201: (8, 5), 3510: (9, 0)}
_SET_UP_CANN = "With the CANN toolkit installed, run: source /usr/local/Ascend/ascend-toolkit/set_env.sh"
_EFFECTS = {
    "CATLASS_JIT_AIC_AS_MIX": "changes how kernels are launched",
    "CATLASS_JIT_AIV_AS_MIX": "changes how kernels are launched",
    "CATLASS_JIT_MIX_CV_11": "changes how kernels are launched",
    "CATLASS_JIT_VERSION": f"has no effect: {MODULE} overwrites it",
    "CATLASS_JIT_PKG_DIR": f"has no effect: {MODULE} overwrites it",
}


def check_catlass() -> Iterator[Finding]:
    has_torch_npu = system.package_folder("torch_npu") is not None
    broken = probes.import_failure("torch_npu") if has_torch_npu else None
    if broken:
        yield broken
    if (package := system.package_folder(MODULE)) is None:
        text = f"{MODULE} is not installed, so portable kernels will run."
        yield Finding("info", text, VENDOR.cure) if has_torch_npu else Finding("ok", text)
        return
    architecture = None
    if not has_torch_npu:
        cure = install_cure(THIS_MACHINE)
        yield Finding("error", f"{MODULE} needs torch_npu, which is not installed.", cure)
    elif broken:
        yield Finding("info", f"{MODULE} was not tried, because torch_npu does not import.")
    else:
        chips = probes.run_in_child(f"{__name__}:chip_name", env=probes.NO_AUTOLOAD).values
        architecture = architecture_of(chips[0]) if chips else None
        if architecture:
            yield Finding("ok", f"{chips[0]} has architecture {architecture}.")
        yield from _loading()
    yield from check_libraries(_base_folder(package) / "lib", architecture)
    yield from check_toolkit(architecture)
    yield from check_variables()


def chip_name() -> Iterator[str]:
    """Runs in a child process."""
    npu = import_module("torch_npu").npu
    if npu.device_count() > 0:
        yield npu.get_device_name()


def check_libraries(lib: Path, architecture: int | None) -> Iterator[Finding]:
    if why := system.obstacle(lib / "libcatlass_torch.so"):
        yield Finding("error", f"{lib / 'libcatlass_torch.so'} {why}.", VENDOR.cure)
    wanted = [architecture] if architecture else list(ARCHITECTURES)
    prebuilt = [str(arch) for arch in wanted if os.path.isdir(lib / str(arch))]
    no_jit = [
        f"{lib / 'jit' / name} {why}"
        for name in _JIT_LIBRARIES
        if (why := system.obstacle(lib / "jit" / name))
    ]
    if not (prebuilt or os.path.isdir(lib / "jit")):
        folders = " or ".join(f"{name}/" for name in ("jit", *wanted))
        yield Finding("error", f"{lib} holds no kernels: it has no {folders}.", VENDOR.cure)
    elif no_jit:
        yield Finding("warning", f"Only prebuilt kernels can run: {no_jit[0]}.", VENDOR.cure)
    else:
        yield Finding("ok", f"Kernel libraries in {lib}: {', '.join(['jit', *prebuilt])}")


def check_toolkit(architecture: int | None) -> Iterator[Finding]:
    homes = [Path(home)] if (home := os.environ.get(_CANN_HOME)) else []
    in_toolkit = (shutil.which(home / folder / "ccec") for home in homes for folder in _COMPILER_FOLDERS)
    if compiler := next(filter(None, in_toolkit), None) or shutil.which("ccec"):
        yield Finding("ok", f"The kernel compiler is {compiler}")
    else:
        text = f"ccec, which compiles kernels at their first use, is neither under {_CANN_HOME} nor on PATH."
        yield Finding("error", text, _SET_UP_CANN)
    if (version := THIS_MACHINE.cann_version) and (release := numbers(version)):
        oldest = _OLDEST_CANN[architecture] if architecture else min(_OLDEST_CANN.values())
        if release < oldest:
            needed = "CANN {}.{}.0".format(*oldest)
            text = f"Current CATLASS needs {needed}{' on this chip' * (architecture == 3510)}, but this is {version}."
            yield Finding("warning", text, f"Install {needed} or newer, then rebuild torch-catlass.")
        else:
            yield Finding("ok", f"CANN {version} is new enough for CATLASS.")


def check_variables() -> Iterator[Finding]:
    chosen, home = os.environ.get(_CACHE), os.environ.get("HOME")
    cache = Path(chosen or (f"{home}/.cache/catlass/jit_cache" if home else "/tmp/catlass_jit")).absolute()
    nearest = next(filter(os.path.lexists, (cache, *cache.parents)))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        text = f"Compiled kernels cannot be cached in {cache}: {nearest} is not a writable folder."
        yield Finding(
            "error", text, f'Choose another folder. For a new one, run: export {_CACHE}="$(mktemp -d)"'
        )
    elif chosen and (foreign := next(filter(_is_foreign, system.matching(cache, "*")), None)):
        text = (
            f"{_CACHE} also holds {foreign}. The vendor's torch_catlass.clear_jit_cache() would delete that; "
            "opreg_catlass's removes only kernels."
        )
        yield Finding("warning", text, f"Run: export {_CACHE}={shlex.quote(str(cache / 'catlass_jit'))}")
    else:
        yield Finding("ok", f"Compiled kernels are cached in {cache}")
    if os.environ.get("MS_SANITIZE_MEMORY") == "1":
        text = (
            "MS_SANITIZE_MEMORY=1 is not part of the cache key, so plain and sanitized kernels get mixed up."
        )
        yield Finding("warning", text, f'Give them a cache of their own. Run: export {_CACHE}="$(mktemp -d)"')
    if (level := os.environ.get("CATLASS_JIT_LOG_LEVEL", "0")) not in ("", "0", "1", "2"):
        text = f"CATLASS_JIT_LOG_LEVEL must be 0, 1 or 2, got {level!r}."
        yield Finding("warning", text, "Run: unset CATLASS_JIT_LOG_LEVEL")
    for name, effect in _EFFECTS.items():
        if name in os.environ:
            yield Finding(
                "info", f"{name} is set, which {effect}.", f"If that is not meant, run: unset {name}"
            )


def _loading() -> Iterator[Finding]:
    name = f"{MODULE} {system.installed_version('torch-catlass') or '(unknown version)'}"
    loaded = probes.load_vendor(VENDOR.namespace)
    if loaded.failure:
        yield probes.failure_finding(name, loaded.failure)
    else:
        yield from probes.vendor_findings(loaded, name, "Build and install a newer torch-catlass.")


def _base_folder(package: Path) -> Path:
    """An editable install keeps its libraries with the distribution, and not with the sources."""
    if not os.path.isdir(package / "lib"):
        with suppress(importlib_metadata.PackageNotFoundError):
            installed = Path(str(importlib_metadata.distribution("torch-catlass").locate_file(MODULE)))
            if os.path.isdir(installed / "lib"):
                return installed
    return package


def _is_foreign(entry: Path) -> bool:
    """The cache's own entries are folders, one per version, of libraries that are named by a hash."""
    names = [file.name for file in system.matching(entry, "*")]
    return not os.path.isdir(entry) or not all(re.match(r"[0-9a-f]{64}", name) for name in names)
