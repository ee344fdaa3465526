"""What the ATB attention ops compute."""

import pytest
import torch
from atb_attention_calls import ATTENDING, DECLARED, RandomCall, overload, samples, written
from atb_attention_reference import reference
from torch._subclasses import FakeTensorMode

import opreg_atb
from opreg_core import ArgumentError


def assert_matches_reference(name, call):
    """The result is the exact one, rounded once; nothing else is written."""
    before = {key: value.clone() for key, value in call.items() if torch.is_tensor(value)}
    wanted, rows = reference(name.partition(".")[0], call)
    returned, out = overload(name)(**call), written(call)
    if out is None:
        assert (returned.shape, returned.dtype) == (call["query"].shape, call["query"].dtype)
        got, wanted = returned[:rows], wanted[:rows]
    else:
        assert returned is (out if name.endswith(".out") else None)
        got = out
    # A quantised weight that lies on a rounding boundary may fall either way.
    slack = 4e-3 if call.get("quant_type") == 3 else 3e-5
    torch.testing.assert_close(got.double(), wanted, rtol=torch.finfo(got.dtype).eps / 2 + 1e-5, atol=slack)
    for key, value in before.items():
        if call[key] is not out:
            torch.testing.assert_close(call[key], value, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ATTENDING)
def test_samples(name):
    for call in samples(name):
        assert_matches_reference(name, call)


@pytest.mark.parametrize("seeds", [range(14), pytest.param(range(14, 60), marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", ATTENDING)
def test_random_calls(name, seeds):
    for seed in seeds:
        print("seed", seed)
        assert_matches_reference(name, RandomCall(name, seed).arguments())


@pytest.mark.parametrize("spare_rows", [0, 2])
@pytest.mark.parametrize("name", ATTENDING)
def test_an_empty_batch_writes_nothing(name, spare_rows):
    call = samples(name)[0]
    for key in ("seq_len", "context_lens", "seqlen", "kv_seqlen", "block_table", "block_tables"):
        if key in call:
            call[key] = call[key][:0]
    for key in {"query", "out", "output"} & set(call):
        call[key] = call[key][:spare_rows]
    assert_matches_reference(name, call)


def test_a_sequence_without_keys_takes_a_table_row_but_no_query_row():
    cache = torch.arange(3.0).view(3, 1, 1, 1).expand(3, 16, 1, 8).contiguous()
    table, lengths = torch.tensor([[2, 2], [0, 0], [1, -1]]), torch.tensor([19, 0, 5])
    out = torch.full((3, 1, 8), 7.0)
    opreg_atb._npu_paged_attention(torch.ones(2, 1, 8), cache, cache, 1, 1, 1.0, table, lengths, out)
    assert out[:, 0, 0].tolist() == pytest.approx([2, 1, 7])


@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float16, 0.731), (torch.float32, 0.731), (torch.bfloat16, 0)]
)
def test_a_mask_of_ones_hides_keys_only_in_bfloat16(dtype, share):
    zeros, value = torch.zeros(2, 1, 1, dtype=dtype), torch.tensor([[[0.0]], [[1.0]]], dtype=dtype)
    mask, out = torch.ones(2, 2, dtype=dtype).triu(1), torch.empty_like(zeros)
    opreg_atb._npu_flash_attention(zeros, zeros, value, mask, torch.tensor([2]), 1.0, 1, 1, out)
    assert out[0].item() == pytest.approx(share, abs=1e-3)


@pytest.mark.parametrize("kind", [4, 5, 6])
def test_a_standard_alibi_table_gives_the_textbook_bias(kind):
    query, key, value = torch.randn(3, 400, 2, 8, generator=torch.Generator().manual_seed(kind))
    p, j = torch.arange(400.0)[:, None], torch.arange(400.0)
    distance = {4: p - j, 5: (p - j).sqrt(), 6: j.expand(400, 400)}[kind]
    slopes = torch.tensor([0.02, 0.005]) * (1 if kind == 6 else -1)
    whole = distance.masked_fill(j > p, -torch.inf if kind == 6 else torch.inf)
    options = {"mask": whole[:256, :256], "slopes": slopes, "mask_type": kind, "num_heads": 2}
    out = opreg_atb._npu_flash_attention_v2(query, key, value, [400], **options, out=torch.empty_like(query))
    scores = torch.einsum("ihd,jhd->hij", query.double(), key.double()) + slopes[:, None, None] * whole
    wanted = torch.einsum("hij,jhd->ihd", scores.softmax(-1), value.double())
    torch.testing.assert_close(out.double(), wanted, rtol=1e-4, atol=1e-4)


def test_a_triangle_of_2048_is_read_in_its_corner_only():
    call = samples("_npu_flash_attention_v3")[0]
    mask = torch.ones(2048, 2048, dtype=call["mask"].dtype)
    mask[:128, :128] = call["mask"]
    assert_matches_reference("_npu_flash_attention_v3", call | {"mask": mask})


@pytest.mark.parametrize(
    "name", ["_npu_paged_attention", "_npu_flash_attention_v3", "_npu_flash_attention_qlens"]
)
def test_the_result_may_overwrite_the_query(name):
    call = samples(name)[0]
    assert_matches_reference(name, call | {"out": call["query"]})


def test_a_list_of_lengths_may_come_as_a_tensor():
    call = samples("_npu_paged_attention_v2.out")[0]
    assert_matches_reference(
        "_npu_paged_attention_v2.out", call | {"context_lens": torch.tensor([21, 0, 5, 40])}
    )


@pytest.mark.parametrize(
    ("query", "user"),
    [
        ("_npu_paged_attention_get_workspace", "_npu_paged_attention"),
        ("_npu_paged_attention_v2_get_workspace", "_npu_paged_attention_v2.out"),
    ],
)
def test_a_workspace_is_usable_and_asking_for_it_writes_nothing(query, user):
    call = samples(query)[0]
    workspace = overload(query)(**call)
    assert (workspace.dim(), workspace.dtype) == (1, torch.uint8)
    assert (call["out"] == 7).all()
    assert_matches_reference(user, call | {"workspace": workspace})


@pytest.mark.parametrize("name", DECLARED)
def test_metas_take_host_lengths_beside_tensors_of_another_device(name):
    on_host = DECLARED[name].host_args
    for call in samples(name):
        real = overload(name)(**call)
        with FakeTensorMode():
            fakes = {
                key: torch.empty(value.shape, dtype=value.dtype, device="cpu" if key in on_host else "meta")
                for key, value in call.items()
                if torch.is_tensor(value)
            }
            fake = overload(name)(**call | fakes)
        if real is None:
            assert fake is None
        else:
            assert (fake.shape, fake.dtype, fake.device.type) == (real.shape, real.dtype, "meta")


def test_the_vendors_example_of_the_prefix_encoder_traces_although_its_head_counts_disagree():
    def call(cache_heads):
        query, cache = torch.zeros(8, 28, 16), torch.zeros(2, 128, cache_heads, 16)
        table = torch.zeros(1, 2, dtype=torch.int32)
        return opreg_atb.npu_self_attention_prefix_encoder(query, cache, cache, table, [8], [8], 28, 0.1, 4)

    with FakeTensorMode():
        assert call(28).shape == call(4).shape == (8, 28, 16)
        with pytest.raises(ArgumentError, match="key must have shape"):
            call(7)
    with pytest.raises(ArgumentError, match="key must have shape"):
        call(28)
