"""`opreg new`: writes a plugin project from the files in `template/`."""

from __future__ import annotations

import keyword
import os
import re
import shlex
import shutil
from pathlib import Path
from string import Template

import click

from opreg_core._internal.registry import default_registry
from opreg_core.cli import output
from opreg_core.errors import OpregError

_TEMPLATE = Path(__file__).with_name("template")
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 40

# torch's own namespaces and the attributes of `torch.ops`, as text because this command imports no torch.
_TORCH_NAMES = """
    aten c10d c10d_functional cuda debugprims export fsdp higher_order import_module inductor load_library
    loaded_libraries mkl mkldnn mkldnn_prepacked name onednn onnx prepacked prim prims profiler quantization
    quantized rngprims sparse static_runtime streams symm_mem torch
"""


@click.command()
@click.argument("name")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to create.  [default: NAME]",
)
@output.json_option
def new(name: str, directory: Path | None, as_json: bool) -> None:
    """Write a plugin project with one op, its kernel, meta, samples and tests.

    `opreg new demo` makes the distribution opreg-demo, with the package opreg_demo and the op
    demo::scaled_add. Nothing is ever overwritten.
    """
    namespace = _namespace(name)
    names = {
        "namespace": namespace,
        "package": f"opreg_{namespace}",
        "distribution": f"opreg-{namespace.replace('_', '-')}",
    }
    files = {
        _filled(path.relative_to(_TEMPLATE).as_posix(), names): Template(path.read_text("utf-8")).substitute(
            names
        )
        for path in sorted(_TEMPLATE.rglob("*.in"))
    }
    folder = directory or Path(name)
    _write(folder, files)
    if as_json:
        output.print_json({"directory": str(folder.resolve()), **names, "files": sorted(files)})
        return
    output.say("Created ", (names["distribution"], output.HEADING), f" in {folder}")
    for path in sorted(files):
        output.say(path, indent=2)
    output.say("\nNext:")
    # Without "./", pip could take the folder's name for that of a package on the index.
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    output.say(f"pip install -e {place}", indent=2, wrap=False)
    output.say(f"opreg verify '{namespace}::*'", indent=2, wrap=False)


def _namespace(name: str) -> str:
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        tidied = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        usable = _NAME.fullmatch(tidied) and len(tidied) <= _LONGEST_NAME and not _objection(_stem(tidied))
        hint = f" Try {tidied!r}." if usable else ""
        raise OpregError(
            f"{name!r} cannot name a plugin. A name starts with a lower-case letter, and has at most "
            f"{_LONGEST_NAME} lower-case letters, digits and single '-' or '_' between them."
            + (" To choose the folder, use --directory." if "/" in name else hint)
        )
    namespace = _stem(name)
    if (why := _objection(namespace)) is not None:
        raise OpregError(f"{name!r} cannot name a plugin: {why}. Choose another name.")
    return namespace


def _stem(name: str) -> str:
    return name.replace("-", "_").removeprefix("opreg_")


def _objection(namespace: str) -> str | None:
    if keyword.iskeyword(namespace) or not namespace.isidentifier():
        return f"Python cannot read torch.ops.{namespace}"
    if namespace in ("opreg", "core"):
        return "opreg uses that name itself"
    if namespace in _TORCH_NAMES.split():
        return f"torch uses torch.ops.{namespace} itself"
    catalogue = default_registry.load()
    for plugin in catalogue.plugins:
        if namespace in map(_stem, plugin.namespaces() | plugin.names()):
            return f"the installed plugin {plugin} uses it"
    if namespace in (vendor.device for vendor in catalogue.vendors.values()):
        return f"torch.ops.{namespace} belongs to the backend of that device"
    return None


def _filled(path: str, names: dict[str, str]) -> str:
    path = path.removesuffix(".in").replace("dot_", ".")
    return re.sub("PACKAGE|NAMESPACE", lambda match: names[match[0].lower()], path)


def _write(folder: Path, files: dict[str, str]) -> None:
    """All the files, or none."""
    if os.path.lexists(folder):
        raise OpregError(
            f"{folder} exists already, and was left as it is. Name a new folder with --directory."
        )
    try:
        folder.mkdir(parents=True)
        try:
            for path, text in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, "utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise OpregError(f"Cannot write {folder}: {error.strerror}.") from error
