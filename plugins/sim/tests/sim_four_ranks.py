"""What each of four ranks runs under torchrun: groups whose ranks are not the world's, and a 2 x 2 mesh."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint, fsdp
from torch.distributed.tensor import parallel

RANK = int(os.environ["RANK"])
NPU = torch.device("npu", RANK)


def check(tensor, expected):
    assert (tensor.device, tensor.tolist()) == (NPU, expected.tolist()), (tensor, expected)


def collectives(group, ranks, dtype):
    size, place = len(ranks), ranks.index(RANK)
    rows = (torch.arange(size) + 10 * torch.tensor(ranks)[:, None]).to(dtype)
    mine, total = rows[place].npu, rows.sum(0)

    dist.all_reduce(x := mine(), group=group, async_op=True).wait()
    check(x, total)
    dist.broadcast(x := mine(), ranks[-1], group)
    check(x, rows[-1])
    dist.reduce(x := mine(), ranks[1], dist.ReduceOp.MAX, group)
    assert place != 1 or x.tolist() == rows[-1].tolist()
    dist.all_gather_single(out := x.new_empty(size, size), mine(), group)
    check(out, rows)
    dist.reduce_scatter_single(out := x.new_empty(1), mine(), group=group)
    check(out[0], total[place])
    dist.reduce_scatter(out := x.new_empty(1), list(mine().split(1)), group=group)
    check(out[0], total[place])
    dist.all_to_all_single(x, mine(), group=group)
    check(x, rows[:, place])
    dist.all_gather(parts := [x.new_empty(at + 1) for at in range(size)], mine()[: place + 1], group)
    check(torch.cat(parts), torch.cat([row[: at + 1] for at, row in enumerate(rows)]))
    dist.all_to_all(parts := [x.new_empty(place) for _ in ranks], [mine()[:at] for at in range(size)], group)
    check(torch.stack(parts), rows[:, :place])
    dist.gather(mine(), parts := [x.new_empty(size) for _ in ranks] if place == 1 else None, ranks[1], group)
    dist.scatter(x, parts and parts[::-1], ranks[1], group)
    check(x, rows[-1 - place])
    ring = [dist.P2POp(dist.irecv, x, ranks[place - 1], group)]
    ring.append(dist.P2POp(dist.isend, mine(), ranks[(place + 1) % size], group))
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    check(x, rows[place - 1])
    dist.all_gather_object(objects := [None] * size, RANK, group)
    assert objects == ranks
    dist.barrier(group)


def trained(wrap, device, share):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4)).to(device))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(4, 3, 4).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        model(x[share].flatten(0, 1)).square().mean().backward()
        optimizer.step()
    return model, model(x[0]).detach().cpu()


def training():
    """Each way to split the model or the batch equals one process on the whole of both."""
    mesh = dist.init_device_mesh("npu", (2, 2), mesh_dim_names=("data", "model"))

    def sharded_twice(model):
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return fsdp.fully_shard(parallel.parallelize_module(model, mesh["model"], plan), mesh=mesh["data"])

    expected = trained(lambda model: model, "cpu", slice(4))[1]
    for wrap, share in (
        (nn.parallel.DistributedDataParallel, slice(RANK, RANK + 1)),
        (lambda model: fsdp.fully_shard(model, mesh=mesh), slice(RANK, RANK + 1)),
        (sharded_twice, slice(RANK // 2, None, 2)),
    ):
        model, result = trained(wrap, NPU, share)
        torch.testing.assert_close(result, expected)
    state = model.state_dict()
    checkpoint.save(state, checkpoint_id=sys.argv[1])
    checkpoint.load(loaded := {k: torch.zeros_like(v) for k, v in state.items()}, checkpoint_id=sys.argv[1])
    assert all(torch.equal(loaded[key].full_tensor(), state[key].full_tensor()) for key in state)


if __name__ == "__main__":
    torch.npu.set_device(RANK)
    dist.init_process_group(os.environ["BACKEND"], timeout=timedelta(seconds=120), device_id=NPU)
    for ranks in ([0, 1, 2, 3], [0, 2], [1, 3], [1, 2, 3]):
        group = None if len(ranks) == 4 else dist.new_group(ranks, timedelta(seconds=120))
        for dtype in (torch.float32, torch.int16) if RANK in ranks else ():
            collectives(group, ranks, dtype)
    training()
    print("passed", flush=True)
    dist.destroy_process_group()
