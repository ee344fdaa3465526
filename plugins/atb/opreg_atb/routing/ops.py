"""Declares the ops that choose experts."""

from __future__ import annotations

from opreg_atb.declaring import atb_family
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, contiguous, typed

family = atb_family("routing")

family.op(
    "_npu_group_topk(Tensor self, int k=0, int group_num=1, int n=1) -> ()",
    "group_topk",
    writes=("self",),
    doc="""Keep the k best groups in each row of self, and overwrite the other groups with 0.

    self: floats [T, E]. A row is group_num consecutive groups of equal size.
    k: from 1 to group_num.
    n: a group's score is the float32 sum of its n largest values. The lower group wins a tie.

    Traps:
    - self is written although the schema does not say so. opreg keeps the write under torch.compile.
    - The default k=0 is an error.
    """,
    limits=[
        typed("self", *HALF),
        contiguous("self"),
        Limit("self must have at most 1024 columns", lambda call: call.self.shape[-1] <= 1024),
    ],
)

_ARGUMENTS = (
    "Tensor x, Tensor add_num, *, Tensor? mapping_num=None, Tensor? mapping_table=None, "
    "str? activation_type=None, int group_num=1, int group_topk=1, int n=1, int k=1, bool is_norm=True, "
    "float scale=1., bool enable_expert_mapping=False"
)
_DOC = """Choose k experts for each token, from its best groups, and give their weights.

    An expert scores sigmoid(x) + add_num. Of group_num consecutive groups, each rated by the sum of its n
    best scores, group_topk keep their scores and the rest get 0. The k best experts are then chosen, best
    first. The lower index wins every tie. An expert's weight is its sigmoid(x), without add_num.

    x, add_num: floats [T, E] and [E].
    is_norm: make each token's weights add up to scale.
    enable_expert_mapping: report expert e of token t as mapping_table[e, t % max(1, mapping_num[e])].
    mapping_num, mapping_table: integers [E] and [E, C], read only with enable_expert_mapping.
    activation_type: "activation_sigmoid", which is also what None means.
    y, indices: optional tensors to write the results into.

    Returns the weights y, float32 [T, k], and the experts' indices, int32 [T, k].

    Traps:
    - Experts of a dropped group score 0, so they beat kept experts that score less than that.
    - Without is_norm, scale is not applied.
    """
_LIMITS = [
    typed("x add_num", *HALF, "float32"),
    typed(
        "mapping_num mapping_table", "int32", when=("with mapping", lambda call: call.enable_expert_mapping)
    ),
    Limit("a group must have at most 32 experts", lambda call: call.x.shape[-1] <= 32 * call.group_num),
    Limit(
        "more than 32 experts need group_num=8", lambda call: call.x.shape[-1] <= 32 or call.group_num == 8
    ),
    Limit(
        "mapping_table must have at most 128 columns",
        lambda call: not call.enable_expert_mapping or call.mapping_table.shape[-1] <= 128,
    ),
]

family.op(
    f"npu_fused_add_topk_div({_ARGUMENTS}) -> (Tensor, Tensor)",
    "fused_add_topk_div",
    doc=_DOC,
    limits=_LIMITS,
    vendor_module="torch_npu.atb",
)
family.op(
    f"npu_fused_add_topk_div.out({_ARGUMENTS}, Tensor(a!) y, Tensor(b!) indices) -> (Tensor(a!), Tensor(b!))",
    "fused_add_topk_div_out",
    doc=_DOC,
    limits=[*_LIMITS, contiguous("y indices", inferred=True)],
    vendor_module="torch_npu.atb",
)
