"""Declares the family. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Factory, Family
from opreg_npu.fusion_attention import docs
from opreg_npu.fusion_attention.limits import COMMON, GRADIENT, ROPE, V3
from opreg_npu.sharding.rules import sharded_as

family = Family("npu", "opreg_npu.fusion_attention", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_QKV = "Tensor query, Tensor key, Tensor value"
_HEADS = "int head_num, str input_layout"
_MASKS = "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None"
_ROPE = "Tensor? query_rope=None, Tensor? key_rope=None"
_SAVED = (
    "Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None, Tensor? attention_in=None"
)
_BAND = "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0"
_BAND_V2 = _BAND.replace("tockens", "tokens")
_MODE = "int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False"
_LISTS = f"int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, {_MODE}"
_SLOPES = "int pse_type=1, int[]? q_start_idx=None, int[]? kv_start_idx=None"
_SINK = 'str softmax_layout="", Tensor? sink=None'
_DROPOUT = "Tensor? dropout_mask=None, int seed=0, int offset=0"
_STREAM = "int seed=0, int offset=0, int numels=0"
_TAIL_V3 = (
    f"int[]? prefix=None, Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, {_MODE}, {_SINK}"
)
_FORWARD_V3 = f"{_QKV}, {_HEADS}, {_MASKS}, float scale=1., {_BAND}, {_TAIL_V3}"
_BACKWARD = f"{_QKV}, Tensor dy, {_HEADS}, *, {_MASKS}, {_SAVED}"
_BACKWARD_V3 = (
    f"{_BACKWARD}, float scale_value=1., {_BAND}, Tensor? seed=None, Tensor? offset=None, {_TAIL_V3}"
)
_WITH_INTS = "(Tensor, Tensor, Tensor, Tensor, int, int, int)"

_LENGTHS = ("actual_seq_qlen", "actual_seq_kvlen")
_FORWARD_FIELDS_V3: dict[str, Any] = {"host_args": _LENGTHS, "limits": (*COMMON, *V3)}
_BACKWARD_FIELDS_V3: dict[str, Any] = {"host_args": (*_LENGTHS, "seed", "offset"), "limits": (*GRADIENT, *V3)}
_TRAINED = "query key value pse sink"
_TRAINED_V2 = "query key value pse query_rope key_rope sink"


def _tensors(count: int) -> str:
    return f"({', '.join(['Tensor'] * count)})"


def _symbolic(arguments: str) -> str:
    return arguments.replace("int[]? prefix", "SymInt[]? prefix")


def _op(schema: str, kernel: str, doc: str, **fields: Any) -> None:
    samples = schema.partition("(")[0].lstrip("_").removeprefix("npu_fusion_").replace(".", "_")
    refuses = "prefix" if "prefix" in schema else ()
    family.op(schema, kernel, doc=doc, samples=samples, refuses=refuses, bundled=True, **fields)


def _differentiated(gradient_op: str, trained: str, *also_saved: str | int) -> dict[str, Any]:
    return {
        "backward": Factory(".derivatives:through", gradient_op, trained),
        "saves": (*trained.split(), "atten_mask", 0, 1, 2, *also_saved),
        "tags": ("nondeterministic_seeded",),
    }


def _writing(count: int) -> dict[str, Any]:
    return {"writes": ("out",), "returns": tuple(f"out[{place}]" for place in range(count))}


_op(
    f"npu_fusion_attention({_QKV}, {_HEADS}, {_MASKS}, float scale=1., {_BAND}, {_LISTS}, {_SINK}, "
    f"{_DROPOUT}) -> {_WITH_INTS}",
    "attention",
    docs.ATTENTION,
    limits=COMMON,
    **_differentiated("npu_fusion_attention_grad", _TRAINED, "dropout_mask"),
    rules=sharded_as("attention"),
)
_op(
    f"npu_fusion_attention_v2({_QKV}, {_HEADS}, *, {_MASKS}, {_ROPE}, float scale=1., {_BAND_V2}, {_LISTS}, "
    f"{_SLOPES}, {_SINK}, {_DROPOUT}) -> {_WITH_INTS}",
    "attention",
    docs.ATTENTION_V2,
    limits=(*COMMON, ROPE),
    **_differentiated("npu_fusion_attention_grad_v2", _TRAINED_V2, "dropout_mask"),
    rules=sharded_as("attention"),
)
_op(
    f"npu_fusion_attention_v3({_symbolic(_FORWARD_V3)}) -> {_tensors(6)}",
    "attention_v3",
    docs.ATTENTION_V3,
    host_results=(4, 5),
    **_FORWARD_FIELDS_V3,
    **_differentiated("npu_fusion_attention_grad_v3", _TRAINED, *_LENGTHS, 4, 5),
    rules=sharded_as("attention"),
)
_op(
    f"npu_fusion_attention_grad({_BACKWARD}, float scale_value=1., {_BAND}, {_STREAM}, {_LISTS}, {_SINK}) "
    f"-> {_tensors(5)}",
    "gradients",
    docs.GRADIENTS,
    limits=GRADIENT,
    rules=sharded_as("attention_gradients"),
)
_op(
    f"npu_fusion_attention_grad_v2({_BACKWARD}, {_ROPE}, float scale_value=1., {_BAND_V2}, {_STREAM}, "
    f"{_LISTS}, {_SLOPES}, {_SINK}) -> {_tensors(7)}",
    "gradients_v2",
    docs.GRADIENTS_V2,
    limits=(*GRADIENT, ROPE),
    rules=sharded_as("attention_gradients"),
)
_op(
    f"npu_fusion_attention_grad_v3({_symbolic(_BACKWARD_V3)}) -> {_tensors(5)}",
    "gradients",
    docs.GRADIENTS_V3,
    **_BACKWARD_FIELDS_V3,
    rules=sharded_as("attention_gradients"),
)

_op(
    f"npu_fusion_attention_v3.out({_FORWARD_V3}, Tensor? workspace=None, *, Tensor[] out) -> {_tensors(6)}",
    ".capture:attention_out",
    docs.ATTENTION_OUT,
    **_FORWARD_FIELDS_V3,
    **_writing(6),
)
_op(
    f"npu_fusion_attention_grad_v3.out({_BACKWARD_V3}, Tensor? workspace=None, Tensor[] out) -> {_tensors(5)}",
    ".capture:gradients_out",
    docs.GRADIENTS_OUT,
    **_BACKWARD_FIELDS_V3,
    **_writing(5),
)
for _name, _arguments, _fields in (
    ("npu_fusion_attention_v3", _FORWARD_V3, _FORWARD_FIELDS_V3),
    ("npu_fusion_attention_grad_v3", _BACKWARD_V3, _BACKWARD_FIELDS_V3),
):
    _op(
        f"_{_name}_get_max_workspace({_arguments}) -> Tensor",
        ".capture:workspace",
        f"A uint8 workspace for {_name} with out. It needs layout TND, and computes nothing.",
        meta=".capture:workspace",
        **_fields,
    )
_op(
    f"_npu_fusion_attention_v3_infer_output({_QKV}, {_HEADS}) -> {_tensors(3)}",
    ".capture:infer_output",
    "Allocate the output and both statistics of npu_fusion_attention_v3, for its out.",
    meta=".capture:infer_output",
)
_op(
    f"_npu_fusion_attention_grad_v3_infer_output({_QKV}, Tensor? pse=None, Tensor? sink=None) -> {_tensors(5)}",
    ".capture:infer_gradients",
    "Allocate the five results of npu_fusion_attention_grad_v3, for its out. Absent ones have shape [0].",
    meta=".capture:infer_gradients",
)

family.op(
    "_npu_dropout_gen_mask.Tensor(Tensor input, int[] size, float p, int seed, int offset, *, "
    "bool? parallel=True, bool? sync=None) -> Tensor",
    ".dropout:gen_mask",
    doc=docs.GEN_MASK,
)
