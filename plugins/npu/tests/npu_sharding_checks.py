"""Ops on DTensors, on one of two ranks, against the same call on whole tensors."""

from contextlib import nullcontext
from functools import cache

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.functional import linear
from torch.testing import assert_close

from opreg_core import OpregError
from opreg_core.authoring.draws import Draws

npu = torch.ops.npu
R, S0, S1, S2, S3 = Replicate(), *map(Shard, range(4))


@cache
def mesh_of(device):
    return init_device_mesh(device.type, (2,))


def spread(tensor, placement):
    mesh = mesh_of(tensor.device)
    if placement.is_partial():
        return DTensor.from_local(tensor * (0.25, 0.75)[mesh.get_rank()], mesh, [placement])
    return DTensor.from_local(tensor, mesh, [R]).redistribute(mesh, [placement]).detach()


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def compare(device, function, *inputs, gives, trained=True, collectives=0, compiled=None):
    """`inputs` are (shape or tensor, placement). `collectives` bounds those of forward and backward together."""
    draws = Draws()
    whole = [
        one.to(device) if torch.is_tensor(one) else draws.normal(*one, dtype=torch.float32).to(device)
        for one, _ in inputs
    ]
    split = [spread(tensor, placement) for tensor, (_, placement) in zip(whole, inputs, strict=True)]
    for tensor in (*whole, *split):
        tensor.requires_grad_(trained and tensor.is_floating_point())
    expected = listed(function(*whole))
    grad = draws.normal(*expected[0].shape, dtype=torch.float32).to(device)
    split_grad = spread(grad, R if gives is None or gives.is_partial() else gives)
    # Dynamo does not compile under a dispatch mode.
    with nullcontext() if compiled else CommDebugMode() as traffic:
        found = listed((compiled or function)(*split))
        if trained:
            found += torch.autograd.grad(found[0], [one for one in split if one.requires_grad], split_grad)
    if trained:
        expected += torch.autograd.grad(expected[0], [one for one in whole if one.requires_grad], grad)
    assert gives is None or found[0].placements == (gives,), found[0].placements
    assert compiled or traffic.get_total_counts() <= collectives, traffic.get_comm_counts()
    assert_close([one.full_tensor() if isinstance(one, DTensor) else one for one in found], expected)


def reducing(device, gathers):
    """For a split that the op cannot keep. On the CPU, DTensor chooses for each part of the inlined kernel."""
    return {"gives": None, "collectives": 8} if device.type == "cpu" else {"gives": R, "collectives": gathers}


def norms(device):
    x, gamma = (2, 5, 32), ((32,), R)
    for rows in (S0, S1):
        compare(device, npu.npu_rms_norm, (x, rows), gamma, gives=rows)
    compare(device, npu.npu_rms_norm, (x, S0), ((5, 32), R), gives=S0)
    # On the CPU torch's rules for the kernel's parts decide, and from 2.14 they gather fewer rows than ranks.
    is_gathered = device.type == "cpu" and torch.__version__ >= (2, 14)
    lone_row = reducing(device, 0) if is_gathered else {"gives": S0}
    compare(device, npu.npu_rms_norm, ((1, 5, 32), S0), gamma, **lone_row)
    for whole in (S2, Partial()):
        compare(device, npu.npu_rms_norm, (x, whole), ((32,), S0), **reducing(device, 4))
    compare(device, npu.npu_gemma_rms_norm, (x, S1), gamma, gives=S1, trained=False)
    compare(device, npu.npu_add_rms_norm, (x, S1), (x, R), gamma, gives=S1, trained=False)
    compare(device, npu.npu_add_layer_norm, (x, S1), (x, S1), gamma, gamma, gives=S1)


def activations(device):
    x = (3, 5, 8)
    for op in (npu.npu_gelu, npu.npu_fast_gelu, npu.fast_gelu, npu.npu_silu):
        compare(device, op, (x, S2), gives=S2)
    compare(device, npu.npu_silu, (x, Partial()), gives=R, collectives=2)
    for op in (npu.npu_swiglu, npu.npu_geglu):
        compare(device, op, (x, S1), gives=S1)
        compare(device, op, (x, S2), **reducing(device, 2))
    compare(device, lambda x: npu.npu_swiglu(x, 0), ((4, 6), S1), gives=S1)
    for op in (npu.npu_gelu_mul, npu.npu_clipped_swiglu):
        compare(device, op, (x, S1), gives=S1, trained=False)


def rotary(device):
    x, table = (2, 5, 4, 16), ((1, 5, 1, 16), R)
    for placement in (S0, S1, S2):
        compare(device, npu.npu_rotary_mul, (x, placement), table, table, gives=placement)
    compare(device, lambda *one: npu.npu_rotary_mul(*one, "interleave"), (x, S2), table, table, gives=S2)
    compare(device, npu.npu_rotary_mul, (x, S3), table, table, **reducing(device, 2))
    x, table = Draws().normal(2, 4, 3, 64), (Draws(1).normal(2, 1, 3, 64), R)
    compare(device, npu.npu_interleave_rope, (x, S1), table, table, gives=S1, trained=False)


def matmuls(device):
    def product(x, weight):
        return npu.npu_transpose_batchmatmul(x, weight, perm_x1=[1, 0, 2])

    for x, weight, result in ((S1, S0, S1), (S0, R, S0), (R, S2, S2), (S2, S1, Partial())):
        operands = (Draws(seed).integers(*shape, low=-4, high=4).float() for seed, shape in MATRICES)
        compare(device, product, *zip(operands, (x, weight), strict=True), gives=result, trained=False)


MATRICES = [(0, (5, 4, 32)), (1, (4, 32, 32))]


def attention(device):
    def attend(op, layout, *names, **options):
        return lambda q, k, v, *rest: op(q, k, v, 4, layout, **dict(zip(names, rest, strict=True)), **options)

    def qkv(layout, placement, kv_heads=2):
        sizes = [{"B": 3, "S": 6, "T": 6, "N": n, "D": 16, "H": 16 * n} for n in (4, kv_heads, kv_heads)]
        return [([size[dim] for dim in layout], placement) for size in sizes]

    v1, v2, v3 = npu.npu_fusion_attention, npu.npu_fusion_attention_v2, npu.npu_fusion_attention_v3
    causal = (torch.ones(6, 6).triu(1).bool(), R)
    for op, layout, heads in ((v1, "BNSD", S1), (v1, "SBH", S2), (v2, "BSH", S2), (v3, "BSND", S2)):
        for placement in (heads, Shard(layout.index("B"))):
            masked = attend(op, layout, "atten_mask", scale=0.25)
            compare(device, masked, *qkv(layout, placement), causal, gives=placement)
    extras = [((Draws().normal(3, 1, 6, 6) > 1), R), ((1, 4, 6, 6), R), ((4,), R)]
    for placement in (S0, S1):
        biased = attend(v1, "BNSD", "atten_mask", "pse", "sink", scale=0.25)
        compare(device, biased, *qkv("BNSD", placement), *extras, gives=placement)
    compare(device, attend(v1, "BNSD", scale=0.25), *[((1, 4, 6, 16), S0)] * 3, gives=S0)
    gathering = {"gives": R, "collectives": 6}
    plain = attend(v1, "BSH", scale=0.25)
    compare(device, plain, *qkv("BSH", S1), **gathering)
    compare(device, plain, *qkv("BSH", S2, kv_heads=1), **gathering)
    lengths = {"actual_seq_qlen": [2, 6], "actual_seq_kvlen": [2, 6], "scale": 0.25}
    compare(device, attend(v1, "TND", **lengths), *qkv("TND", S1), **gathering)
    compare(device, attend(v1, "TND", softmax_layout="TND", **lengths), *qkv("TND", S1), gives=S1)

    def dropping(*tensors):
        torch.manual_seed(0)
        return attend(v3, "BNSD", keep_prob=0.5, scale=0.25)(*tensors)

    compare(device, dropping, *qkv("BNSD", S1), **gathering)
    q = spread(torch.ones(1, 4, 6, 16, device=device), S1)
    with pytest.raises(RuntimeError, match="mixed torch"):
        v1(q, q, q, 4, "BNSD", atten_mask=causal[0].to(device))


def transformer_block(device):
    def block(x, gamma, cos, sin, wq, wk, wv, wo):
        normed = npu.npu_rms_norm(x, gamma)[0]
        q, k, v = (linear(normed, w / 8).unflatten(2, (-1, 16)) for w in (wq, wk, wv))
        q, k = (npu.npu_rotary_mul(one, cos, sin) for one in (q, k))
        mixed = npu.npu_fusion_attention(q, k, v, 4, "BSND", scale=0.05)[0]
        return linear(npu.npu_gelu(mixed.flatten(2)), wo / 8)

    inputs = [((2, 5, 32), R), ((32,), R), *[((1, 5, 1, 16), R)] * 2]
    inputs += [((64, 32), S0), ((32, 32), S0), ((32, 32), S0), ((32, 64), S1)]
    compare(device, block, *inputs, gives=Partial(), collectives=1)
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    compare(device, block, *inputs, gives=Partial(), compiled=compiled)


def two_mesh_dimensions(device):
    mesh = init_device_mesh(device.type, (1, 2))
    whole = Draws().normal(2, 6, 64, dtype=torch.float32).to(device)
    for placements in ((S0, S2), (S2, S2), (R, S0)):
        q = DTensor.from_local(whole, mesh, [R, R]).redistribute(mesh, placements)
        found, expected = (npu.npu_fusion_attention(one, one, one, 4, "BSH")[0] for one in (q, whole))
        assert found.placements == placements
        assert_close(found.full_tensor(), expected)


def the_simulated_op_is_reached(device):
    if device.type == "npu":
        x = spread(torch.ones(2, 4, 2, 896, device=device), S2)
        with pytest.raises(OpregError, match="below 896"):
            npu.npu_rotary_mul(x, x, x)


CHECKS = [
    two_mesh_dimensions,
    the_simulated_op_is_reached,
    norms,
    activations,
    rotary,
    matmuls,
    attention,
    transformer_block,
]
