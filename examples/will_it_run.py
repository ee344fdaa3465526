"""An Ascend program with three faults that a CPU hides. Run it with `opreg simulate --report`."""

import torch
import torch_npu

hidden = torch.randn(4, 64, dtype=torch.float16).npu()
weight = torch.ones(64, dtype=torch.float16).npu()
normed, _ = torch_npu.npu_rms_norm(hidden, weight)
print("mean square:", round(normed.double().square().mean().item(), 2))

turns = torch.polar(torch.ones(8), torch.arange(8.0)).npu()
print("rotary factors:", turns[torch.tensor([0, 3]).npu()].shape)

with torch.npu.graph(torch.npu.NPUGraph()):
    shifted = normed + torch.tensor([0.5] * 64, device="npu")
