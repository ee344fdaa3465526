import inspect
import os
import pickle
import pydoc
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from catlass_declared import OPS, chip_for
from catlass_matmul_reference import raises_for

import opreg_catlass as catlass
from opreg_catlass import jit
from opreg_core import services
from opreg_core.targets import resolve
from support.processes import run_python

A2, A5 = "Ascend910B4", "Ascend950PR_9599"


def test_all_78_functions_are_in_both_modules():
    assert len(OPS) == len({op.name for op in OPS.values()}) == 78
    for name, op in OPS.items():
        function = getattr(catlass, name)
        assert function is getattr(catlass.ops, name) is pickle.loads(pickle.dumps(function))
        assert inspect.getdoc(function).split() == op.doc.split()
    for module in (catlass, catlass.ops):
        assert set(OPS) <= set(module.__all__) <= set(dir(module))
        assert not hasattr(module, "basic_matmull")


@pytest.mark.parametrize(
    ("name", "signature", "raw"),
    [
        (
            "splitk_matmul",
            "mat1, mat2, outDType=torch.float16, transA=False, transB=False, useNzA=False, useNzB=False",
            "Tensor Tensor ScalarType bool bool bool bool",
        ),
        (
            "quant_optimized_matmul_tla",
            "mat1, mat2, scale, per_token_scale, outDType=torch.bfloat16, "
            "transA=False, transB=True, formatA=False, formatB=False",
            "Tensor Tensor Tensor Tensor ScalarType bool bool bool bool",
        ),
        (
            "gemv_aic",
            "matA, vecX, outDType=torch.float32, alpha=1.0, beta=0.0",
            "Tensor Tensor ScalarType float float bool bool bool bool",
        ),
        (
            "trmm",
            "mat1, mat2, out_dtype=torch.float32, side=0, uplo=0, trans=0, diag=0, alpha=1.0",
            "Tensor Tensor ScalarType int int int int float",
        ),
        (
            "grouped_matmul_slice_m_gelu",
            "mat1, mat2, groupList",
            "Tensor Tensor Tensor ScalarType bool bool bool bool",
        ),
    ],
)
def test_signatures_and_schemas_are_the_vendors(name, signature, raw):
    parameters = inspect.signature(getattr(catlass, name)).parameters.values()
    assert ", ".join(str(one.replace(annotation=one.empty)) for one in parameters) == signature
    arguments = ", ".join(f"{kind} _{place}" for place, kind in enumerate(raw.split()))
    assert (
        str(getattr(torch.ops.catlass, name).default._schema) == f"catlass::{name}({arguments}) -> Tensor _0"
    )


def test_help_shows_the_parameters():
    assert "batchTransA: bool = False" in pydoc.plain(pydoc.render_doc(catlass.strided_batched_matmul_tla))


def test_the_stub_for_editors_is_current():
    assert Path(catlass.__file__).with_suffix(".pyi").read_text() == catlass._surface.stub(), (
        "run `make docs`"
    )


def test_a_function_also_has_the_helpers_of_the_vendors_module():
    from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode
    from opreg_catlass.ops.conv_bias import conv_bias, conv_output_numel

    assert catlass.ops.conv_bias is conv_bias is catlass.conv_bias
    assert catlass.ops.conv_bias.conv_output_numel is conv_output_numel
    assert (
        catlass.ops.ascend950_matmul_evg.EvgPostprocessMode
        is EvgPostprocessMode
        is catlass.EvgPostprocessMode
    )


def test_dtypes_by_name():
    a = torch.ones(2, 2)
    assert [catlass.basic_matmul(a, a, name).dtype for name in ("Half", "BFLOAT16", "torch.float")] == [
        torch.float16,
        torch.bfloat16,
        torch.float32,
    ]
    for bad in ("bf16", "torch.", "nn", "", None, 5):
        with raises_for("basic_matmul", "outDType") as caught:
            catlass.basic_matmul(a, a, bad)
        assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("name", OPS)
def test_a_value_of_the_wrong_type_is_reported_under_its_python_name(name):
    function = getattr(catlass, name)
    parameters = inspect.signature(function).parameters
    stand_ins = {"Tensor": torch.ones(1, 1), "int": 1, "Sequence": [1]}
    valid = {
        key: stand_ins[one.annotation.__name__] for key, one in parameters.items() if one.default is one.empty
    }
    if "sparse_mode" in parameters:
        valid["sparse_mode"] = 1
    for key in parameters:
        # torch takes any object with a truth value for a flag, and a plain one has none.
        with raises_for(name, key):
            function(**valid | {key: object()})


def test_a_disabled_plugin_is_named_as_the_cause():
    run_python(
        """
        import pytest
        with pytest.raises(RuntimeError, match="catlass.*is disabled"):
            from opreg_catlass.ops import basic_matmul
        """,
        env={"OPREG_DISABLE": "catlass"},
    )


def test_first_use_inside_a_trace():
    run_python(
        """
        import sys
        import opreg_catlass as catlass
        assert "gemv_aic" in dir(catlass) and "gemv_aic" in dir(catlass.ops) and "torch" not in sys.modules
        import torch

        @torch.compile(backend="aot_eager", fullgraph=True)
        def function(a, x):
            return catlass.ops.gemv_aiv(catlass.matmul_add(a, a, x, "Float"), a[0], alpha=2.0)

        x = torch.ones(2, 2)
        assert function(torch.ones(2, 2), x).tolist() == [12, 12] and x.tolist() == [[3, 3], [3, 3]]
        """
    )


def test_versions_without_the_vendor():
    assert catlass.__version__ == version("opreg-catlass")
    assert (catlass.__catlass_version__, catlass.__catlass_tag__, catlass.__catlass_commit__) == (None,) * 3


@pytest.mark.parametrize(
    ("chip", "count", "outcome"),
    [
        ("ascend910b2C", 1, 2201),
        ("Ascend910_9391", 8, 2201),
        ("ASCEND950DT_9591", 1, 3510),
        (A5, 1, 3510),
        ("Ascend910B", 1, "does not support the chip 'Ascend910B'"),
        ("Ascend950", 1, "does not support"),
        (A2, 0, "found no NPU"),
        (None, 0, "needs torch_npu"),
    ],
)
def test_get_npu_arch(monkeypatch, chip, count, outcome):
    npu = SimpleNamespace(get_device_name=lambda: chip, device_count=lambda: count)
    monkeypatch.setitem(sys.modules, "torch_npu", chip and SimpleNamespace(npu=npu))
    if isinstance(outcome, int):
        assert catlass.get_npu_arch() == outcome
    else:
        with pytest.raises(RuntimeError, match=outcome):
            catlass.get_npu_arch()


def test_enable_mssanitizer(monkeypatch):
    monkeypatch.setenv("MS_SANITIZE_MEMORY", "0")
    catlass.enable_mssanitizer()
    assert os.environ["MS_SANITIZE_MEMORY"] == "1"


def test_clearing_the_cache_removes_only_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("CATLASS_JIT_CACHE_DIR", str(tmp_path / "mine"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(jit, "_ROOT_WITHOUT_HOME", str(tmp_path / "tmp"))
    kernel = "0f" * 32 + ".so"
    cached = [
        f"{root}/{kernel}" for root in ("mine/v1", "mine/v2", "home/.cache/catlass/jit_cache/v1", "tmp/v1")
    ]
    others = [
        "mine/notes.txt",
        "mine/v2/libmine.so",
        f"mine/{kernel}",
        f"mine/a/b/{kernel}",
        f"elsewhere/{kernel}",
    ]
    for name in cached + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "mine/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "mine/empty").mkdir()

    catlass.clear_jit_cache()
    catlass.clear_jit_cache()
    assert [name for name in cached + others if (tmp_path / name).exists()] == others
    assert not (tmp_path / "mine/v1").exists()
    assert (tmp_path / "mine/empty").exists()


@pytest.mark.parametrize("op", OPS.values(), ids=lambda op: op.python_name)
def test_the_first_sample_suits_one_architecture_only(op):
    if op.needs and torch.__version__ < op.needs.version:
        pytest.skip(f"this torch lacks {op.needs.feature}")
    args = next(resolve(op.samples)()).args
    is_950 = op.python_name.startswith(
        ("ascend950_", "grouped_matmul_slice_m_gelu", "broadcast_matmul_perblock")
    )
    accepted = [chip for chip in (A2, A5, "Ascend310P3") if not services.refusals(op.name, chip, args)]
    assert accepted == [A5 if is_950 else A2]


def half(*shape):
    return torch.ones(shape, dtype=torch.float16)


def char(*shape):
    return torch.ones(shape, dtype=torch.int8)


@pytest.mark.parametrize(
    ("name", "changes", "text"),
    [
        ("matmul_full_loadA", {"mat1": half(1, 1024), "mat2": half(1024, 1)}, None),
        (
            "matmul_full_loadA",
            {"mat1": half(1025, 1), "mat2": half(1025, 1), "transA": True},
            "K is at most 1024",
        ),
        (
            "ascend950_matmul_full_loadA",
            {"mat1": torch.ones(1, 257), "mat2": torch.ones(257, 1)},
            "at most 256",
        ),
        ("small_matmul", {"mat1": half(128 * 4, 8), "mat2": half(256 * 5, 8), "transB": True}, None),
        ("small_matmul", {"mat1": half(128 * 4 + 1, 8), "mat2": half(8, 256 * 5)}, "cube cores"),
        ("splitk_matmul", {"outDType": torch.float32}, "outDType must be float16"),
        ("matmul_bias", {"bias": torch.ones(7)}, "bias has outDType"),
        ("grouped_matmul_slice_m", {"transA": True}, "several groups"),
        ("ascend950_grouped_matmul_slice_m", {"transA": True, "transB": True}, None),
        ("ascend950_grouped_matmul_slice_m_per_token_dequant", {"transB": True}, "several groups"),
        ("grouped_matmul_slice_k", {"groupList": torch.tensor([8, 8, 24])}, None),
        ("grouped_matmul", {"groupList": torch.tensor([8, 8, 24])}, "no group is empty"),
        ("group_gemm", {"groupList": torch.arange(1, 34)}, "at most 32 groups"),
        ("quant_matmul", {"outDType": torch.float32}, "both scales"),
        ("quant_optimized_matmul_tla", {"outDType": torch.float32}, None),
        ("quant_optimized_matmul_tla", {"scale": half(7)}, "both scales"),
        ("quant_matmul_full_loadA_tla", {"mat1": char(5, 2049), "mat2": char(7, 2049)}, "at most 2048"),
        ("w8a16_matmul", {"transB": True}, "transB"),
        ("gemm", {"beta": 1.0}, "beta is 0"),
        ("gemm", {"mat2": torch.ones(128, 7), "transB": False}, "multiple of 128"),
        ("symm", {"mat1": torch.ones(8, 8).tril()}, "given in full"),
        ("trmm", {"uplo": 1}, "holds zeros"),
    ],
)
def test_limits(name, changes, text):
    op = OPS[name]
    args = dict(zip(op.arg_names, next(resolve(op.samples)()).args, strict=True)) | changes
    broken = services.refusals(op.name, chip_for(op), list(args.values()))
    assert {text in limit.text for limit in broken} == ({True} if text else set())


@pytest.mark.parametrize(("chip", "cores"), [(A2, 20), ("Ascend910B2", 24)])
def test_the_number_of_cube_cores_is_only_inferred(chip, cores):
    def broken(tiles):
        args = (half(128 * tiles, 8), half(8, 256), torch.float16, *[False] * 4)
        return [limit.inferred for limit in services.refusals("catlass::small_matmul", chip, args)]

    assert [broken(tiles) for tiles in (cores, cores + 1, 99)] == [[], [True], [True]]
