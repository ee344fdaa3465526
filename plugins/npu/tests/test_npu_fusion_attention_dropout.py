"""Attention's dropout: its bits, the generator, and gradients when a call is compiled or recomputed."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import opreg_npu
from support.processes import run_python


def bits(count, p, seed, offset):
    stream = opreg_npu._npu_dropout_gen_mask(torch.empty(0), [count], p, seed, offset)
    return (stream[:, None] >> torch.arange(8) & 1).flatten()[:count].double()


@pytest.mark.parametrize("p", [0.0, 0.1, 0.5, 1.0])
def test_bits_are_independent_and_kept_at_the_rate_asked(p):
    count = 100_000
    own, *others = (bits(count + 64, p, *pair) - (1 - p) for pair in ((1, 0), (1, 4), (2, 0)))
    spread = (p * (1 - p) / count) ** 0.5
    assert own.mean().abs() <= 4 * spread
    for other in (*others, own[1:], own[2:], own[64:]):
        assert (own[:count] * other[:count]).mean().abs() <= 2 * spread


@pytest.mark.parametrize("seed", [5, 2**64 - 3])
def test_only_generated_dropout_draws(seed):
    x = torch.randn(1, 2, 3, 4)

    def drawn(**given):
        return opreg_npu.npu_fusion_attention(x, x, x, 2, "BNSD", seed=77, offset=8, **given)[4:6]

    torch.manual_seed(seed)
    assert drawn() == drawn(keep_prob=0.5, dropout_mask=torch.ones(3, dtype=torch.uint8)) == (77, 8)
    first, second = drawn(keep_prob=0.5), drawn(keep_prob=0.5)
    assert first[0] % 2**64 == seed and first[1] == 0
    assert second[0] == first[0] and second[1] > 0


def seeded_step(function, x):
    torch.manual_seed(0)
    output = function(x)
    return output, torch.autograd.grad(output.sum(), x)


@pytest.mark.parametrize("op", [opreg_npu.npu_fusion_attention, opreg_npu.npu_fusion_attention_v3])
def test_compiling_and_checkpointing_change_no_draw(op):
    def twice(x):
        return op(x, x, x, 2, "BSND", keep_prob=0.5)[0].sin() + op(x, x, x, 2, "BSND", keep_prob=0.5)[0].cos()

    def recomputed(x):
        return checkpoint(twice, x, use_reentrant=False)

    x = torch.randn(2, 5, 2, 4, requires_grad=True)
    expected = seeded_step(twice, x)
    torch.compiler.reset()
    whole = op is opreg_npu.npu_fusion_attention_v3
    compiled = [torch.compile(one, backend="aot_eager", fullgraph=whole) for one in (twice, recomputed)]
    for function in (recomputed, *compiled):
        torch.testing.assert_close(seeded_step(function, x), expected)


def test_an_integer_seed_never_becomes_a_graphs_constant():
    def attend(x):
        return opreg_npu.npu_fusion_attention(x, x, x, 2, "BSND", keep_prob=0.5)

    with pytest.raises(Exception, match="npu_fusion_attention_v3"):
        torch.compile(attend, backend="eager", fullgraph=True)(torch.randn(1, 3, 2, 4))


def test_beside_the_wheel_whose_meta_needs_a_device_and_whose_v3_is_not_tagged_random(torch_npu_install):
    program = """
        import torch, torch_npu, opreg
        from torch.utils.checkpoint import DefaultDeviceType, checkpoint

        DefaultDeviceType.set_device_type("cpu")
        x = torch.randn(2, 5, 2, 4, requires_grad=True)

        def layer(x):
            x = torch_npu.npu_fusion_attention(x, x, x, 2, "BSND")[0]
            x = torch_npu.npu_fusion_attention_v2(x, x, x, 2, "BSND")[0]
            return torch_npu.npu_fusion_attention_v3(x, x, x, 2, "BSND", keep_prob=0.5)[0].sin()

        def gradient(function):
            torch.manual_seed(0)
            return torch.autograd.grad(function(x).sum(), x)[0]

        compiled = torch.compile(
            lambda x: checkpoint(layer, x, use_reentrant=False), backend="aot_eager", fullgraph=True
        )
        torch.testing.assert_close(gradient(compiled), gradient(layer))
        print(bool(gradient(layer).any()))
    """
    assert run_python(program, env=torch_npu_install().env).stdout.split()[-1] == "True"
