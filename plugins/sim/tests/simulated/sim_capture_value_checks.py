"""A capture depends on no values: it checks shapes and limits, and a replay checks values."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import npu

import opreg
from opreg_core import ArgumentError, Kernel, Limit, Meta, Op, hookimpl
from opreg_sim import CaptureError, LimitError

HUGE = 2**30


def captured(function, *args, **options):
    graph = npu.NPUGraph()
    with npu.graph(graph, **options):
        result = function(*args)
    return graph, result


@pytest.mark.filterwarnings("ignore:.*cholesky")
@pytest.mark.parametrize(
    ("call", "bad"),
    [
        (lambda x, ids: F.embedding(ids, x), HUGE),
        (lambda x, ids: x[ids], -HUGE),
        (lambda x, ids: x.t().gather(0, ids[None]), HUGE),
        (lambda x, ids: x.clone().index_put_((ids,), x[:2]), HUGE),
        (lambda x, ids: x[0, :2].clone().index_put_((ids > 0,), x[1, :2]), 0),
        pytest.param(
            lambda x, ids: ids.float().diag().cholesky(),
            -1,
            marks=pytest.mark.skipif(torch.__version__ >= (2, 14), reason="torch 2.14 has no cholesky"),
        ),
        (lambda x, ids: ids.float().diag().inverse(), 0),
        (lambda x, ids: F.cross_entropy(x[:2], ids), HUGE),
        (lambda x, ids: F.embedding_bag(ids[None], x), HUGE),
        (lambda x, ids: F.one_hot(ids, 3), HUGE),
        (lambda x, ids: torch.full_like(ids, 7) // ids, 0),
        (lambda x, ids: x[:2].repeat_interleave(ids, 0, output_size=3), 5),
        (lambda x, ids: torch.multinomial(ids.float() - 1, 1), -1),
    ],
)
def test_torchs_ops_meet_their_values_at_the_replay(call, bad):
    x, ids = torch.arange(12.0).view(4, 3).npu(), torch.full((2,), bad).npu()
    graph, result = captured(call, x, ids)
    with pytest.raises((RuntimeError, IndexError)) as eager:
        call(x, ids)
    with pytest.raises(eager.type):
        graph.replay()
    ids.copy_(torch.tensor([1, 2]))
    graph.replay()
    expected = call(x, ids)
    assert torch.equal(result, expected) and result.stride() == expected.stride()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x.t() @ x.half(),
        lambda x: x.index_select(0, x[0]),
        lambda x: x.index_put_((x[0].long(),), x),
    ],
)
def test_a_malformed_call_raises_at_the_capture(call):
    x = torch.ones(4, 3).npu()
    with pytest.raises((RuntimeError, IndexError)) as eager:
        call(x)
    with pytest.raises(eager.type) as at_capture:
        captured(call, x)
    assert str(at_capture.value) == str(eager.value)


def test_calls_that_differ_only_in_a_numbers_type_or_in_strides():
    x, out = torch.arange(4).view(2, 2).npu(), torch.empty(0, dtype=torch.int64).npu()

    def calls():
        return x + 1, x + 1.0, x.t() + 1, torch.add(x.t(), 1, out=out)

    graph, results = captured(calls)
    graph.replay()
    for result, expected in zip(results, (x + 1, x + 1.0, x.t() + 1, x.t() + 1), strict=True):
        torch.testing.assert_close(result, expected, check_stride=True)


def test_a_capture_leaves_a_large_cache_and_the_users_generator_alone():
    cache, slots = torch.ones(1024, 512).npu(), torch.tensor([3]).npu()
    generator = torch.Generator("npu").manual_seed(1)
    expected = torch.rand(1, 512, generator=torch.Generator().manual_seed(1))
    graph, _ = captured(
        lambda: cache.index_copy_(0, slots, torch.rand(1, 512, device="npu", generator=generator))
    )
    assert cache.min() == 1
    graph.replay()
    assert torch.equal(cache[3:4].cpu(), expected)


class Decode:
    def __init__(self):
        torch.manual_seed(0)
        self.query = torch.randn(2, 2, 64).half().npu()
        self.keys, self.values = torch.randn(2, 4, 16, 2, 64).half().npu()
        self.table = torch.tensor([[0, 1], [2, 3]], dtype=torch.int32).npu()

    def atb(self, lengths, out):
        lengths = torch.tensor(lengths, dtype=torch.int32)
        call = (self.query, self.keys, self.values, 2, 2, 0.1, self.table, lengths, out)
        torch_npu._npu_paged_attention(*call, workspace=torch_npu._npu_paged_attention_get_workspace(*call))

    def _fused(self, op, out, **options):
        tensors = (self.query, self.keys.flatten(2), self.values.flatten(2))
        options |= {"input_layout": "TND", "block_table": self.table, "block_size": 16}
        op.out(*tensors, **options, out=[out, out.new_empty(1)])

    def fused(self, lengths, out):
        op = torch.ops.npu.npu_fused_infer_attention_score
        self._fused(op, out, num_heads=2, actual_seq_lengths=[1, 2], actual_seq_lengths_kv=lengths)

    def fused_v2(self, lengths, out):
        op = torch.ops.npu.npu_fused_infer_attention_score_v2
        self._fused(op, out, num_query_heads=2, actual_seq_qlen=[1, 2], actual_seq_kvlen=lengths)


@pytest.fixture(
    params=[("atb", "context_lens"), ("fused", "actual_seq_lengths_kv"), ("fused_v2", "actual_seq_kvlen")]
)
def attention(request):
    decode, (form, name) = Decode(), request.param
    out, expected = torch.zeros_like(decode.query), torch.zeros_like(decode.query)
    getattr(decode, form)([9, 30], expected)
    return getattr(decode, form), name, out, expected


def test_a_task_update_corrects_placeholder_lengths(attention):
    attend, name, out, expected = attention

    def group():
        npu.graph_task_group_begin(npu.current_stream())
        attend([999, 999], out)
        return npu.graph_task_group_end(npu.current_stream())

    graph, handle = captured(group)
    with pytest.raises(ArgumentError, match=name):
        graph.replay()
    with npu.Stream() as side:
        npu.graph_task_update_begin(side, handle)
        with pytest.raises(ArgumentError):
            attend([9, 30], out[:, :1])
        npu.graph_task_update_begin(side, handle)
        attend([9, 30], out)
        npu.graph_task_update_end(side)
    graph.replay()
    assert torch.equal(out, expected)


@pytest.mark.parametrize("replay_first", [False, True])
def test_update_corrects_placeholder_lengths(attention, replay_first):
    attend, name, out, expected = attention
    graph, _ = captured(attend, [999, 999], out, auto_dispatch_capture=True)
    if replay_first:
        graph.replay()
    graph.update([{name: [9, 30]}])
    if not replay_first:
        graph.replay()
    assert torch.equal(out, expected)
    graph.update([{name: torch.tensor([9, 999])}])
    with pytest.raises(ArgumentError, match=name):
        graph.replay()


def test_slots_and_group_lists_are_read_at_the_replay():
    decode, slots, ends = Decode(), torch.full((2,), HUGE).int().npu(), torch.tensor([HUGE, -1]).npu()
    x, weight = torch.ones(4, 16).half().npu(), torch.arange(2.0).view(2, 1, 1).repeat(1, 16, 16).half().npu()

    def step():
        torch_npu._npu_reshape_and_cache(decode.query, decode.query, decode.keys, decode.values, slots)
        return torch_npu.npu_grouped_matmul([x], [weight], group_list=ends, split_item=2, group_type=0)

    graph, [product] = captured(step)
    with pytest.raises(ArgumentError, match="slot"):
        graph.replay()
    slots.copy_(torch.tensor([0, 1]))
    with pytest.raises(ArgumentError, match="group_list"):
        graph.replay()
    ends.copy_(torch.tensor([1, 4]))
    graph.replay()
    assert torch.equal(decode.keys[0, :2], decode.query) and product[:, 0].tolist() == [0, 16, 16, 16]


def test_a_backward_follows_the_seed_of_its_replay():
    query = torch.randn(1, 1, 8, 16).half().npu().requires_grad_()

    def step():
        out = torch_npu.npu_fusion_attention_v3(query, query, query, 1, "BNSD", keep_prob=0.5)[0]
        return out, *torch.autograd.grad(out.sum(), query)

    graph, results = captured(step)
    for seed in (1, 2):
        torch.manual_seed(seed)
        expected = step()
        torch.manual_seed(seed)
        graph.replay()
        assert all(map(torch.equal, results, expected))


class Demo:
    @hookimpl
    def opreg_ops(self):
        limits = (
            Limit("no id is 13", lambda call: 13 not in call.ids.tolist()),
            Limit("no length is 13", lambda call: 13 not in call.lengths),
            Limit("there are at most 2 ids", lambda call: len(call.ids) <= 2),
        )
        return [
            Op("capdemo::twice(Tensor ids, int[] lengths) -> Tensor", limits=limits),
            Op("capdemo::head(Tensor ids) -> Tensor"),
        ]

    @hookimpl
    def opreg_kernels(self):
        return [
            Kernel("capdemo::twice", lambda ids, lengths: ids * 2, provider="portable"),
            Kernel("capdemo::head", lambda ids: ids[: ids[0]].clone(), provider="portable"),
        ]

    @hookimpl
    def opreg_metas(self):
        return [Meta("capdemo::twice", lambda ids, lengths: torch.empty_like(ids))]


@pytest.fixture(scope="module")
def demo():
    with opreg.register_plugin(Demo()):
        yield torch.ops.capdemo


def test_a_limit_that_reads_values_waits_for_the_replay(demo):
    ids = torch.tensor([13, 1]).npu()
    with pytest.raises(LimitError, match="at most 2 ids") as caught:
        captured(demo.twice, ids.repeat(2), [13])
    assert "13" not in str(caught.value)
    graph, _ = captured(demo.twice, ids, [13])
    with pytest.raises(LimitError, match="no id is 13; no length is 13"):
        graph.replay()
    graph, result = captured(demo.twice, ids, [1])
    ids.fill_(4)
    graph.replay()
    assert result.tolist() == [8, 8]


def test_a_result_whose_size_follows_the_values(demo):
    ids = torch.tensor([2, 5, 6]).npu()
    graph, result = captured(demo.head, ids)
    graph.replay()
    assert result.tolist() == [2, 5]
    ids.fill_(1)
    with pytest.raises(CaptureError, match=r"shape \[1\] in this replay"):
        graph.replay()
