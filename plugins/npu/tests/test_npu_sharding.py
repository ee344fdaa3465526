"""When the sharding rules register, and whose win. Their results are checked in `npu_sharding_checks.py`."""

from support.processes import run_python

FAKE_RANK = """
        import torch.distributed as dist
        from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
        mesh = init_device_mesh("cpu", (2,))
        x, weight = (DTensor.from_local(torch.ones(2, 16, 16), mesh, [Shard(0)]) for _ in range(2))
"""


def test_rules_wait_for_dtensor_and_yield_to_the_users():
    run_python(f"""
        import sys, opreg, torch

        op = torch.ops.npu.npu_transpose_batchmatmul.default
        assert "torch.distributed.tensor" not in sys.modules
        {FAKE_RANK}
        assert op(x, weight).placements == (Shard(1),)
        from torch.distributed.tensor.experimental import register_sharding

        register_sharding(op)(lambda *args: [([Replicate()], [Replicate()] * 2)])
        assert op(x, weight).placements == (Replicate(),)
    """)


def test_the_wheels_rules_stay(torch_npu_install):
    program = f"""
        import opreg, torch, torch_npu
        {FAKE_RANK}
        npu, dispatcher = torch.ops.npu, DTensor._op_dispatcher
        assert npu.npu_transpose_batchmatmul(x, weight).placements == (Shard(1),)
        for op in (npu.npu_fusion_attention, npu.npu_fusion_attention_grad_v3):
            assert dispatcher._custom_op_handlers[op.default].__module__.startswith("torch_npu.")
        assert npu.npu_swiglu.default in dispatcher.sharding_propagator.op_strategy_funcs
    """
    run_python(program, env=torch_npu_install().env)
