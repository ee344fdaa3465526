"""Beside the real torch_npu wheel, on link stubs. No kernel of the vendor's runs here."""

import itertools
import json

import pytest

from support.processes import run_python

WRITE_CACHE = """
def write_cache(op):
    key, cache = torch.ones(1, 1, 16), torch.zeros(1, 16, 1, 16)
    op(key, cache, torch.tensor([3], dtype=torch.int32))
    return cache.sum((0, 2, 3)).nonzero().tolist()
"""

STATE = (
    WRITE_CACHE
    + """
import json
from opreg_core.services import catalogue
names = [name for name in catalogue().entries if name.startswith("atb::")]
writes = [write_cache(owner._npu_reshape_and_cache_siso) for owner in (torch_npu, torch.ops.atb, opreg_atb)]
print(json.dumps({
    "writes": writes,
    "on npu": sorted({opreg.explain(name, device="npu").provider for name in names}),
    "on cpu": sorted({opreg.explain(name).provider for name in names} - {"cpu"}),
    "vendor metas": sum(opreg.describe(name).metas[name] == "torch_npu" for name in names),
    "native kernels": sum("PrivateUse1: registered at" in (dump := torch._C._dispatch_dump(name))
                          and "opreg_core" not in dump.split("PrivateUse1:")[1].splitlines()[0] for name in names),
}))
"""
)
EXPECTED = {
    "writes": [[[3]]] * 3,
    "on npu": ["vendor"],
    "on cpu": ["portable"],
    "vendor metas": 5,
    "native kernels": 37,
}
QUICK_ORDERS = [
    ("opreg opreg_atb torch torch_npu", True),
    ("opreg_atb opreg torch_npu torch", False),
    ("torch_npu opreg torch opreg_atb", False),
]
ORDERS = [
    pytest.param(order, autoload, marks=() if (order, autoload) in QUICK_ORDERS else pytest.mark.exhaustive)
    for order in map(" ".join, itertools.permutations(["torch", "torch_npu", "opreg", "opreg_atb"]))
    for autoload in (True, False)
]


@pytest.mark.parametrize(("order", "autoload"), ORDERS)
def test_no_import_order_aborts_or_differs(torch_npu_install, order, autoload):
    install = torch_npu_install()
    imports = "".join(f"import {module}\n" for module in order.split())
    result = run_python(imports + STATE, env=install.env if autoload else install.env_without_autoload)
    assert json.loads(result.stdout.splitlines()[-1]) == EXPECTED
    assert "opreg" not in result.stderr


def test_the_library_loads_at_first_use_inside_a_trace(torch_npu_install):
    code = """
import sys, torch, opreg, opreg_atb
assert opreg.list_ops("atb::*") and opreg.describe("atb::_npu_group_topk") and dir(opreg_atb)
assert "torch_npu" not in sys.modules

def keep_top_group(scores):
    torch.ops.atb._npu_group_topk(scores, 1, 2, 1)
    return scores + 0

kept = torch.compile(keep_top_group, backend="aot_eager", fullgraph=True)(torch.tensor([[1.0, 2, 4, 3]]))
assert kept.tolist() == [[0, 0, 4, 3]], kept
torch_npu = sys.modules["torch_npu"]
"""
    result = run_python(code + STATE, env=torch_npu_install().env_without_autoload)
    assert json.loads(result.stdout.splitlines()[-1]) == EXPECTED


def test_our_declarations_match_the_wheel_and_its_functions_compile(torch_npu_install):
    code = """
        import torch, torch_npu, opreg
        from torch.utils._pytree import tree_leaves, tree_map_only
        from opreg_core.services import catalogue
        from opreg_core.targets import resolve
        from torch._subclasses.fake_tensor import FakeTensorMode

        entries = {name: entry for name, entry in catalogue().entries.items() if name.startswith("atb::")}
        theirs = {str(schema) for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("atb::")}
        assert {str(torch._C.parse_schema(entry.op.schema)) for entry in entries.values()} == theirs
        assert len(theirs) == 37

        def first_sample(name):
            return next(iter(resolve(entries[name].op.samples)()))

        for owner, name in [(torch_npu, "_npu_paged_attention"), (torch_npu.atb, "npu_ring_mla.out"),
                            (torch_npu.atb, "npu_fused_add_topk_div")]:
            def call(*args, **kwargs):
                return getattr(owner, name.partition(".")[0])(*args, **kwargs), args, kwargs

            compiled, eager = first_sample(f"atb::{name}"), first_sample(f"atb::{name}")
            got = torch.compile(call, backend="aot_eager", fullgraph=True)(*compiled.args, **compiled.kwargs)
            for ours, wanted in zip(tree_leaves(got), tree_leaves(call(*eager.args, **eager.kwargs))):
                if isinstance(ours, torch.Tensor):
                    torch.testing.assert_close(ours, wanted, rtol=0, atol=0, equal_nan=True)

        def outline(results):
            return [(tuple(result.shape), result.dtype) for result in tree_leaves(results)]

        compared = set()
        for name, entry in entries.items():
            if opreg.describe(name).metas[name] == "torch_npu":
                for sample in resolve(entry.op.samples)():
                    args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to("meta"), (sample.args, sample.kwargs))
                    ours = outline(resolve(entry.meta.declaration.target)(*args, **kwargs))
                    theirs = outline(opreg.get_op(name)(*args, **kwargs))
                    assert ours == theirs, (name, sample.name, ours, theirs)
                    compared.add(name)
        assert len(compared) == 5

        # Where the two differ, a CPU tensor must get the meta of the kernel that will run on it.
        lse = first_sample("atb::npu_multi_head_latent_attention.lse")
        with FakeTensorMode() as mode:
            args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (lse.args[:9], lse.kwargs))
            assert torch.ops.atb.npu_multi_head_latent_attention(*args, False, **kwargs)[1] is None
    """
    run_python(code, env=torch_npu_install().env)


@pytest.mark.parametrize(
    ("missing", "loader_text", "cure"),
    [
        ("nnal", "libatb.so: cannot open shared object file", "nnal/atb/set_env.sh"),
        ("symbol", "undefined symbol: _ZN3atb", "NNAL release that has CANN's version"),
        ("cann", "libhccl.so: cannot open shared object file", "ascend-toolkit/set_env.sh"),
    ],
)
def test_a_broken_install_is_explained_and_the_portable_kernels_work(
    torch_npu_install, missing, loader_text, cure
):
    install = torch_npu_install(missing)
    code = f"""
import warnings, torch, opreg, opreg_atb
{WRITE_CACHE}
with warnings.catch_warnings():
    warnings.simplefilter("error", opreg.OpregWarning)
    assert write_cache(opreg_atb._npu_reshape_and_cache_siso) == [[3]]
print(opreg.explain("atb::_npu_reshape_and_cache_siso", device="npu"))

# With no device to make tensors on, enter the npu slot directly.
if torch._C._get_privateuse1_backend_name() != "npu":
    torch.utils.rename_privateuse1_backend("npu")
npu = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
for _ in "12":
    assert write_cache(lambda *args: torch.ops.atb._npu_reshape_and_cache_siso.default.redispatch(npu, *args))
"""
    result = run_python(code, env=install.env_without_autoload if missing == "cann" else install.env)
    assert "portable will run" in result.stdout
    (warning,) = [line for line in result.stderr.splitlines() if "FallbackWarning:" in line]
    for text in (result.stdout, warning):
        assert loader_text in text and cure in text


def test_import_says_why_torch_died_in_the_autoload(torch_npu_install):
    result = run_python("import opreg", env=torch_npu_install("cann").env, check=False)
    message = result.stderr.rpartition("LoadError:")[2]
    for part in ("libhccl.so", "ascend-toolkit/set_env.sh", "TORCH_DEVICE_BACKEND_AUTOLOAD=0"):
        assert part in message
