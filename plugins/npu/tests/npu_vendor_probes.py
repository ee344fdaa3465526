"""What test_npu_vendor.py measures in fresh processes."""

import copy
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

from opreg_core.targets import resolve
from opreg_npu.plugin import opreg_families

OPS = [op for family in opreg_families() for op in family.ops]
KEYS = ("PrivateUse1", "AutogradPrivateUse1", "AutocastPrivateUse1", "Meta")


def overload_of(op):
    packet, _, overload = op.name.removeprefix("npu::").partition(".")
    return getattr(getattr(torch.ops.npu, packet), overload or "default")


def first_samples():
    """Each op with its first sample, or with the first that is differentiated."""
    return [(op, max(resolve(op.samples)(), key=_is_differentiated)) for op in OPS if op.samples]


def _is_differentiated(sample):
    return any(getattr(one, "requires_grad", False) for one in tree_leaves((sample.args, sample.kwargs)))


def entries(name):
    """The kernel that each of `KEYS` leads to, with the place that registered it."""
    table = dict(line.split(": ", 1) for line in torch._C._dispatch_dump_table(name).splitlines())
    return {key: table.get(key) for key in KEYS}


def layouts(results):
    return tree_map_only(
        torch.Tensor, lambda one: f"{one.dtype} {one.shape} {one.stride()} {one.device}", results
    )


def on_fakes(op, sample, device):
    """The layouts of a call's results on fake tensors, or else its error."""

    def fake(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    with FakeTensorMode():
        try:
            args, kwargs = tree_map_only(torch.Tensor, fake, (sample.args, sample.kwargs))
            return repr(layouts(overload_of(op)(*args, **kwargs)))
        except Exception as error:
            return f"raises {type(error).__name__}"


def effects(op, sample, backend=None):
    """A call's results, its tensors afterwards, and their gradients."""
    args, kwargs = copy.deepcopy((sample.args, sample.kwargs))
    overload = overload_of(op)

    def function(*args, **kwargs):
        return overload(*args, **kwargs)

    if backend:
        torch.compiler.reset()
        function = torch.compile(function, backend=backend, fullgraph=True)
    torch.manual_seed(0)
    results = tree_leaves(function(*args, **kwargs))
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    differentiated = [one for one in tensors if one.requires_grad]
    if differentiated:
        torch.manual_seed(1)
        roots = [one for one in results if isinstance(one, torch.Tensor) and one.requires_grad]
        torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])
    found = {"results": results, "arguments": tensors, "gradients": [one.grad for one in differentiated]}
    return tree_map_only(torch.Tensor, comparable, found)


def comparable(tensor):
    is_narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return (tensor.detach().view(torch.uint8) if is_narrow else tensor.detach()).clone()


def before_and_after_opreg():
    samples = first_samples()

    def on_the_npu():
        return {
            "entries": {op.name: entries(op.name) for op in OPS},
            "fakes": {op.name: on_fakes(op, sample, "npu:0") for op, sample in samples},
        }

    assert "opreg" not in sys.modules
    before = on_the_npu()
    import opreg

    return {
        "before": before,
        "effects": {op.name: effects(op, sample) for op, sample in samples},
        "cpu fakes": {op.name: on_fakes(op, sample, "cpu") for op, sample in samples},
        "providers": {
            op.name: [opreg.explain(op.name, device=device).provider for device in ("npu", "cpu")]
            for op in OPS
        },
        # Last, because an op is bound in full only at its first use.
        "after": on_the_npu(),
    }


def compiled_effects(names):
    return {op.name: effects(op, sample, "aot_eager") for op, sample in first_samples() if op.name in names}
