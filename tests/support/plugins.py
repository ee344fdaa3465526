"""Small plugins for tests: as objects, and as distributions that discovery finds on a path."""

import itertools
import textwrap
from types import SimpleNamespace

from opreg_core import Kernel, Meta, Op, hookimpl
from opreg_core._internal.collection import HOOKS

_numbers = itertools.count()


def fresh_namespace():
    """Tests never share a namespace, because a stale op object can resolve to its successor."""
    return f"test_ns{next(_numbers)}"


def plugin_of(*declarations):
    """A plugin object whose hooks return the given declarations."""

    def hook(kind):
        return hookimpl(lambda: [item for item in declarations if isinstance(item, kind)])

    return SimpleNamespace(**{name: hook(kind) for kind, name in HOOKS.items()})


def whole_op(schema, kernel, meta=None, **fields):
    """An op with its portable kernel, which is its meta too unless it is traceable or one is given."""
    op = Op(schema, **fields)
    metas = [Meta(op.name, meta or kernel)] if meta or not op.traceable else []
    return [op, Kernel(op.name, kernel, provider="portable"), *metas]


def runner(function, backend):
    """The function compiled afresh and whole, or as it is if `backend` is None."""
    import torch

    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True) if backend else function


def install_fake(folder, name, source, *, distribution=None, module=None, files=None):
    """Write a distribution whose entry point `name` is a module with this source."""
    distribution = distribution or f"opreg-{name}"
    module = module or distribution.replace("-", "_")
    info = folder / f"{distribution.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[opreg]\n{name} = {module}\n")
    for path, text in {f"{module.replace('.', '/')}.py": source, **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(textwrap.dedent(text))


def scale_plugin(namespace, *, before="", after="", target="lambda x, by: x * by"):
    """The source of a working plugin that defines `<namespace>::scale`."""
    body = f"""
        from opreg_core import Backend, Kernel, Meta, Op, hookimpl

        @hookimpl
        def opreg_ops():
            return [Op("{namespace}::scale(Tensor x, float by) -> Tensor", doc="Multiply.")]

        @hookimpl
        def opreg_kernels():
            return [Kernel("{namespace}::scale", {target}, provider="portable")]

        @hookimpl
        def opreg_metas():
            return [Meta("{namespace}::scale", lambda x, by: x.new_empty(x.shape))]
    """
    return "\n".join(map(textwrap.dedent, (before, body, after)))
