"""Stand-ins for the vendor's Python packages."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch


def install() -> None:
    from opreg_sim.activation import current_chip

    for name in ("torch_npu", "torch_npu.npu"):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(__spec__=ModuleSpec(name, None), __opreg_simulated__=True)
    npu = sys.modules["torch_npu.npu"]
    vars(sys.modules["torch_npu"])["npu"] = npu

    def seed(value: int) -> None:
        from opreg_sim.device.plans import generator

        generator.manual_seed(value)

    def state(device: object = None) -> torch.Tensor:
        from opreg_sim.device.plans import generator

        return generator.get_state()

    def set_state(state: torch.Tensor, device: object = None) -> None:
        from opreg_sim.device.plans import generator

        generator.set_state(state)

    vars(npu).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=seed,
        get_rng_state=state,
        set_rng_state=set_state,
        synchronize=lambda device=None: None,
        get_device_name=lambda device=None: current_chip(),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    )
