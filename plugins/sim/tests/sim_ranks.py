"""What each of two ranks runs under torchrun: `sim_ranks.py FOLDER CHECK...`."""

import gc
import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch import nn
from torch.distributed import _functional_collectives as functional

from opreg_ascend.groups import group_named
from opreg_core import ArgumentError
from opreg_sim import LimitError

RANK = int(os.environ["RANK"])
PEER = 1 - RANK
NPU = torch.device("npu", RANK)
TIMEOUT = timedelta(seconds=90)


def mine(dtype=torch.float32):
    return (torch.arange(4) + 10 * RANK).to(dtype).npu()


def check(tensor, expected):
    assert (tensor.device, tensor.tolist()) == (NPU, expected), (tensor, expected)


def collectives():
    rows, total = [[0, 1, 2, 3], [10, 11, 12, 13]], [10, 12, 14, 16]
    own = slice(2 * RANK, 2 * RANK + 2)
    for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.int64):
        dist.all_reduce(x := mine(dtype))
        check(x, total)
        dist.broadcast(x := mine(dtype), 1)
        check(x, rows[1])
        dist.all_gather_single(out := x.new_empty(2, 4), mine(dtype))
        check(out, rows)
        dist.reduce_scatter_single(out := x.new_empty(2), mine(dtype).view(2, 2))
        check(out, total[own])
        dist.all_to_all_single(x, mine(dtype))
        check(x, rows[0][own] + rows[1][own])
    dist.all_reduce((x := mine())[::2], dist.ReduceOp.AVG)
    check(x, [5, rows[RANK][1], 7, rows[RANK][3]])
    with pytest.raises(ArgumentError, match="must hold floats"):
        dist.all_reduce(x := mine(torch.int64), dist.ReduceOp.AVG)
    check(x, rows[RANK])
    dist.all_reduce(x := torch.tensor([True, RANK == 0, False]).npu())
    check(x.view(torch.uint8), [1, 1, 0])
    dist.all_reduce(x := mine(), dist._make_nccl_premul_sum(0.5))
    check(x, [5, 6, 7, 8])
    dist.reduce_scatter(out := x.new_empty(2), list((x := mine()).chunk(2)), dist._make_nccl_premul_sum(0.5))
    check(out, [5, 6, 7, 8][own])
    check(x, rows[RANK])
    dist.reduce(x := mine(), 0, dist.ReduceOp.MAX)
    assert RANK or x.tolist() == rows[1]
    dist.all_gather(parts := [x.new_empty(1), x.new_empty(2)], mine()[: RANK + 1])
    check(torch.cat(parts), [0, 10, 11])
    dist.all_to_all(parts := [x.new_empty(2), x.new_empty(2)], list(mine().chunk(2)))
    check(torch.cat(parts), rows[0][own] + rows[1][own])
    dist.all_to_all(parts := [x.new_empty(RANK + 1) for _ in rows], [mine()[:1], mine()[:2]])
    check(torch.cat(parts), rows[0][: RANK + 1] + rows[1][: RANK + 1])
    for _ in range(5):
        ones = x.new_ones(50000)
        for work in [dist.all_reduce(ones, async_op=True) for _ in range(3)]:
            work.wait()
        check(ones.unique(), [8])
    dist.gather(mine(), parts := [x.new_empty(4), x.new_empty(4)] if RANK else None, 1)
    dist.scatter(x, parts and parts[::-1], 1)
    check(x, rows[PEER])
    swap = [dist.P2POp(dist.irecv, x := x.new_empty(4), PEER), dist.P2POp(dist.isend, mine(), PEER)]
    for work in dist.batch_isend_irecv(swap):
        work.wait()
    check(x, rows[PEER])
    with dist._coalescing_manager(device=NPU, async_ops=True) as block:
        dist.all_reduce(y := mine())
        dist.irecv(x.zero_(), PEER)
        dist.isend(mine(), PEER)
    block.wait()
    check(torch.stack([x, y]), [rows[PEER], total])
    dist.all_gather_object(objects := [None, None], {"rank": RANK})
    assert objects == [{"rank": 0}, {"rank": 1}]
    check(functional.all_reduce(mine(), "sum", dist.group.WORLD) + 0, total)
    check(functional.reduce_scatter_single(mine(), "sum", 0, dist.group.WORLD) + 0, total[own])
    check(dist.all_reduce(mine(), async_op=True).get_future().wait()[0], total)
    with pytest.raises(LimitError, match="BOR"):
        dist.all_reduce(mine(torch.int32), dist.ReduceOp.BOR)
    with pytest.raises(LimitError, match="float64"):
        dist.all_reduce(mine(torch.float64))
    dist.barrier()


def subgroups():
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 200}
    groups = [dist.group.WORLD, dist.new_group([0, 1], TIMEOUT, "hccl", pg_options=options)]
    tensors = [mine(), mine() * 2]
    works = [dist.all_reduce(tensors[at], group=groups[at], async_op=True) for at in (RANK, PEER)]
    assert all(work.wait(TIMEOUT) for work in works)
    check(torch.stack(tensors), [[10, 12, 14, 16], [20, 24, 28, 32]])
    mesh = dist.init_device_mesh("npu", (1, 2))
    dist.all_reduce(x := mine(), group=mesh.get_group(1))
    dist.all_reduce(x, group=mesh.get_group(0))
    check(x, [10, 12, 14, 16])
    alone, _ = dist.new_subgroups(1, timeout=TIMEOUT)
    for group, size in ((groups[1], 2), (alone, 1)):
        name = group._get_backend(NPU).get_hccl_comm_name(RANK)
        assert group_named(name, NPU) is group
        dist.all_reduce(x := torch.ones(1), group=group_named(name, x.device))
        assert x.item() == size


def graphs():
    x, received, graph = mine(), mine(), torch.npu.NPUGraph()
    if RANK:
        # A capture needs no peer.
        with pytest.raises(RuntimeError, match="2 times the 4 elements"), torch.npu.graph(graph):
            dist.all_reduce(x)
            dist.all_gather_into_tensor(x.repeat(2), x)
            dist.reduce_scatter_tensor(x, x.repeat(3))
    with torch.npu.graph(graph):
        dist.all_reduce(y := x * 2)
        dist.send(x, PEER)
        dist.recv(received, PEER)
        z = y + received
    for step in (1, 2):
        x.fill_(step + RANK)
        graph.replay()
        check(z, [2 * (2 * step + 1) + step + PEER] * 4)


def trained(device, wrap):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4)).to(device), torch.device(device))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(2, 3, 4).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        model(x[RANK]).square().mean().backward()
        optimizer.step()
    return model, model(x[0]).detach().cpu()


def training():
    from torch.distributed import checkpoint, fsdp, tensor
    from torch.distributed.tensor import parallel

    groups = {"npu": dist.group.WORLD, "cpu": dist.new_group(backend="gloo", timeout=TIMEOUT)}
    meshes = {kind: dist.DeviceMesh.from_group(group, kind) for kind, group in groups.items()}

    def ddp(model, device, **options):
        return nn.parallel.DistributedDataParallel(model, process_group=groups[device.type], **options)

    def ddp_with_hook(model, device):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

        model = ddp(model, device)
        model.register_comm_hook(groups[device.type], allreduce_hook)
        return model

    def ddp_with_views(model, device):
        return ddp(model, device, gradient_as_bucket_view=True, find_unused_parameters=True)

    def fsdp1(model, device):
        return fsdp.FullyShardedDataParallel(model, groups[device.type], device_id=device)

    def fsdp2(model, device):
        return fsdp.fully_shard(model, mesh=meshes[device.type])

    def tensor_parallel(model, device):
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return parallel.parallelize_module(model, meshes[device.type], plan)

    for wrap in (ddp, ddp_with_hook, ddp_with_views, fsdp1, tensor_parallel, fsdp2):
        model, result = trained(NPU, wrap)
        torch.testing.assert_close(result, trained("cpu", wrap)[1], rtol=0, atol=0, msg=wrap.__name__)
    state = model.state_dict()
    checkpoint.save(state, checkpoint_id=sys.argv[1])
    checkpoint.load(loaded := {k: torch.zeros_like(v) for k, v in state.items()}, checkpoint_id=sys.argv[1])
    assert all(torch.equal(loaded[key].full_tensor(), state[key].full_tensor()) for key in state)
    shards = tensor.rand(2, 8, device_mesh=meshes["npu"], placements=[tensor.Shard(0)]).full_tensor()
    assert shards[0].tolist() != shards[1].tolist()
    dist.all_gather_single(shards, tensor.rand(8, device_mesh=meshes["npu"]).to_local())
    assert shards[0].tolist() == shards[1].tolist()


def sync_batch_norm():
    for shape, first, affine in (((5, 3), 1, True), ((5, 3, 2, 4), 2, False), ((2, 3, 4), 0, True)):
        torch.manual_seed(0)
        x, grad = torch.randn(shape) * 3 + 10, torch.randn(shape)
        own = slice(first, None) if RANK else slice(first)
        layer = nn.SyncBatchNorm(3, momentum=0.3, affine=affine)
        for parameter in layer.parameters():
            nn.init.normal_(parameter)
        whole, *learned = (one.detach().double().requires_grad_() for one in (x, *layer.parameters()))
        running = torch.zeros(3).double(), torch.ones(3).double()
        expected = nn.functional.batch_norm(whole, *running, *learned, training=True, momentum=0.3)
        expected.backward(grad.double())
        result = layer.npu()(part := x[own].npu().requires_grad_())
        result.backward(grad[own].npu())
        pairs = [(result, expected[own]), (layer.running_mean, running[0]), (layer.running_var, running[1])]
        pairs += [(part.grad, whole.grad[own])] if len(part) else []
        for parameter, twin in zip(layer.parameters(), learned, strict=True):
            dist.all_reduce(total := torch.zeros(3).npu() if parameter.grad is None else parameter.grad)
            pairs.append((total, twin.grad))
        for ours, theirs in pairs:
            torch.testing.assert_close(ours.cpu(), theirs.float())


def cuda_script():
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    group, _ = dist.new_subgroups(2, None, TIMEOUT, "nccl", options)
    assert isinstance(group._get_backend(torch.device("cuda")), dist.ProcessGroupNCCL)
    torch.manual_seed(RANK)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))).cuda(
        RANK
    )
    model = nn.parallel.DistributedDataParallel(model, [RANK], RANK, process_group=group)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.amp.GradScaler(128)
    x, losses = torch.randn(6, 4, device="cuda"), []
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            result = model(x)
            losses.append(nn.functional.mse_loss(result, torch.zeros_like(x)))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    dist.all_reduce(totals := torch.stack(losses).detach())
    assert result.dtype == torch.half and totals[2] < totals[1] < totals[0]
    own = nn.utils.parameters_to_vector(model.parameters()).detach()
    with pytest.raises(LimitError, match="TORCH_NPU_DEVICE_CAPABILITY"):
        dist.broadcast(own.clone(), 0)
    os.environ["TORCH_NPU_DEVICE_CAPABILITY"] = "8.0"
    dist.broadcast(first := own.clone(), 0)
    check(own, first.tolist())
    check(
        torch.compile(lambda: own * torch.cuda.current_device(), backend="eager", fullgraph=True)(),
        (own * RANK).tolist(),
    )
    dist.barrier(device_ids=[RANK])


def long_loop():
    figures = []
    for _ in range(3):
        for _ in range(500):
            dist.broadcast(mine(), 0)
            dist.all_reduce(mine(), async_op=True).wait()
        dist.barrier()
        gc.collect()
        figures.append((len(gc.get_objects()), torch.npu.memory_allocated()))
    assert all(last - before < 100 for before, last in zip(*figures[1:], strict=True)), figures


def death():
    dist.barrier()
    if RANK:
        os._exit(0)
    with pytest.raises(RuntimeError, match=r"closed|reset|Broken pipe"):
        dist.all_reduce(mine(), async_op=True).wait()


if __name__ == "__main__":
    if os.environ.get("BACKEND") == "nccl":
        from torch_npu.contrib import transfer_to_npu  # noqa: F401

        torch.cuda.set_device(RANK)
    else:
        torch.npu.set_device(RANK)
    dist.init_process_group(os.environ.get("BACKEND"), timeout=TIMEOUT, device_id=NPU)
    for name in sys.argv[2:]:
        globals()[name]()
        print("passed", name, flush=True)
    dist.destroy_process_group()
