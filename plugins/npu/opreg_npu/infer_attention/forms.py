"""The four ops are one computation under several sets of names, of which the first fused form's are ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

_UNPACKED = ("BSH", "BSND", "BNSD")
_FUSED_LAYOUTS = (
    *(*_UNPACKED, "NSD", "TND", "NTD"),
    *("BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND"),
)


class Arguments:
    """A call under our names. The class holds what a form means by lacking an argument."""

    actual_seq_lengths: Any = None
    block_table: Any = None
    kv_padding_size: Any = None
    query_rope: Any = None
    key_rope: Any = None
    learnable_sink: Any = None
    dequant_scale_query: Any = None
    dequant_scale1: Any = None
    quant_scale1: Any = None
    dequant_scale2: Any = None
    antiquant_scale: Any = None
    antiquant_offset: Any = None
    key_antiquant_scale: Any = None
    key_antiquant_offset: Any = None
    value_antiquant_scale: Any = None
    value_antiquant_offset: Any = None
    out_dtype: int | None = None
    sparse_mode = 0
    query_quant_mode = 0
    softmax_lse_flag = False

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Form(NamedTuple):
    """names: this form's name for each of ours that it spells otherwise.
    decodes: whether a single query row has its own rules for lengths and masks.
    is_fused: whether values may differ from keys in size, in any layout.
    """

    layouts: tuple[str, ...]
    names: Mapping[str, str]
    decodes: bool = True
    is_fused: bool = True

    def read(self, bundle: object) -> Arguments:
        call = Arguments()
        call.__dict__ = given = vars(bundle)
        for ours, theirs in self.names.items():
            if theirs in given:
                given[ours] = given.pop(theirs)
        return call


FUSED = Form(_FUSED_LAYOUTS, {})
FUSED_V2 = Form(
    _FUSED_LAYOUTS,
    {
        "num_heads": "num_query_heads",
        "scale": "softmax_scale",
        "softmax_lse_flag": "return_softmax_lse",
        "actual_seq_lengths": "actual_seq_qlen",
        "actual_seq_lengths_kv": "actual_seq_kvlen",
        "key_antiquant_scale": "dequant_scale_key",
        "key_antiquant_offset": "dequant_offset_key",
        "value_antiquant_scale": "dequant_scale_value",
        "value_antiquant_offset": "dequant_offset_value",
        "quant_scale2": "quant_scale_out",
        "quant_offset2": "quant_offset_out",
    },
)
PROMPT = Form(
    (*_UNPACKED, "BNSD_BSND", "TND"),
    {"scale": "scale_value", "dequant_scale1": "deq_scale1", "dequant_scale2": "deq_scale2"},
    decodes=False,
    is_fused=False,
)
INCREMENTAL = Form(
    _UNPACKED, {"scale": "scale_value", "actual_seq_lengths_kv": "actual_seq_lengths"}, is_fused=False
)
