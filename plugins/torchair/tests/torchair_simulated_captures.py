"""Captures on the simulated device, whose replays keep the host's values as a real one's do.

Runs in a process of its own. A stand-in for npugraph_ex captures each piece, and refreshes no host argument.
"""

import sys
from types import SimpleNamespace

import torch

import opreg_sim
from opreg_ascend import vendors

opreg_sim.enable()
captures = []


def capturing(module, _):
    graph, held, results = torch.npu.NPUGraph(), [], []

    def run(*args):
        if not held:
            held.extend(arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args)
            with torch.npu.graph(graph):
                results.extend(module(*held))
            captures.append(graph)
        for kept, arg in zip(held, args, strict=True):
            if isinstance(arg, torch.Tensor):
                kept.copy_(arg)
        graph.replay()
        return [result.clone() for result in results]

    return run


def attend(query, lengths):
    out = torch.empty_like(query)
    torch.ops.atb._npu_flash_attention_unpad(query * 2, query, query, lengths, 0.5, 2, 2, out)
    return out + 1


def with_a_tensor(query, lengths):
    return attend(query, lengths)


def computed_on_the_host(query, lengths):
    return attend(query, (lengths * 1).flip(0))


def with_a_host_scalar(query, lengths):
    return (query + 1) * lengths[0] + 1


def with_a_list(query, lengths):
    out, cache = torch.empty_like(query[:2]), query.repeat(16, 1, 1).view(9, 16, 2, 16)
    table = torch.zeros(2, 1, dtype=torch.int32, device="npu")
    options = {"value_cache": cache, "num_heads": 2, "num_kv_heads": 2, "out": out}
    torch.ops.atb._npu_paged_attention_v2.out(query[:2] * 2, cache, table, lengths, **options)
    return out + 1


def with_a_list_read_from_a_tensor(query, lengths):
    return with_a_list(query, lengths.tolist())


def main():
    vendor = SimpleNamespace(CompilerConfig=object, get_npu_backend=lambda compiler_config: capturing)
    sys.modules["npugraph_ex"] = vendor
    vendors.is_simulated = lambda: False
    query = torch.randn(9, 2, 16, generator=torch.Generator().manual_seed(0)).half().to("npu")
    for function in (
        with_a_tensor,
        computed_on_the_host,
        with_a_host_scalar,
        with_a_list,
        with_a_list_read_from_a_tensor,
    ):
        captures.clear()
        is_list = function is with_a_list
        fast = torch.compile(
            function, backend="opreg", mode="reduce-overhead", fullgraph=True, dynamic=is_list
        )
        for lengths in ([4, 5], [2, 7], [6, 3]):
            given = lengths if is_list else torch.tensor(lengths, dtype=torch.int32)
            torch.testing.assert_close(fast(query, given).cpu(), function(query, given).cpu(), rtol=0, atol=0)
        print(function.__name__, len(captures))


if __name__ == "__main__":
    main()
