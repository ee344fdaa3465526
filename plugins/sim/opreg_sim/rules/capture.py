"""What a graph capture refuses: at its beginning, and of each call while it is under way."""

from __future__ import annotations

import os
import re
from typing import Any, NoReturn

from opreg_sim import state
from opreg_sim.device.capturing import Capture, current_key
from opreg_sim.device.execution import Call
from opreg_sim.device.pinning import is_pinned
from opreg_sim.device.recording import COPIES
from opreg_sim.device.rehearsal import has_mask
from opreg_sim.errors import CaptureError
from opreg_sim.report import journal
from opreg_sim.rules import verdicts
from opreg_sim.rules.fallbacks import falls_back
from opreg_sim.rules.legacy import runs_legacy_kernel

BEGIN = "NPUGraph.capture_begin"
STREAM_IS_CAPTURED, EVENT_IS_CAPTURED, STREAM_IS_UNJOINED = "107027", "107028", "107025"
OUTSIDE = "Move it out of the capture."

_MODES = ("global", "thread_local", "relaxed")
_PIN = "Copy with non_blocking=True from or to pinned memory, or move the copy out of the capture."
_ITEM = "aten::_local_scalar_dense"
_HOW_TO_KEEP = {
    _ITEM: "Move .item(), printing and conditions on tensors out of the capture, and give one_hot num_classes.",
    "aten::repeat_interleave.Tensor": "Pass output_size, or move it out of the capture.",
    "aten::index.Tensor": "Use torch.where in place of a mask as an index, or move it out of the capture.",
}


def object_to(subject: str, problem: str, *, quote: str = "", cure: str = "") -> None:
    """For what the simulator could do, and does with limits off."""
    if state.settings().limits:
        verdicts.refuse(subject, problem, quote=quote, cure=cure, error=CaptureError)


def forbid(subject: str, problem: str, *, quote: str = "", cure: str = "") -> NoReturn:
    verdicts.forbid(subject, problem, quote=quote, cure=cure, error=CaptureError)


def leave_out(subject: str, problem: str, *, quote: str, cure: str) -> None:
    """For what no graph can hold. Only a report goes on, with the zeros that stand for a capture's results."""
    if not (journal.is_open and state.settings().limits):
        forbid(subject, problem, quote=quote, cure=cure)
    object_to(subject, problem, quote=quote, cure=cure)


def check_begin(mode: str) -> None:
    variables = os.environ
    if (
        variables.get("TASK_QUEUE_ENABLE", "").strip() == "2"
        and variables.get("ASCEND_LAUNCH_BLOCKING") != "1"
    ):
        problem = "No graph can be captured with TASK_QUEUE_ENABLE=2."
        object_to(BEGIN, problem, quote="TASK_QUEUE_ENABLE = 2", cure="Set it to 1 or 0.")
    option = "pin_memory_expandable_segments"
    if re.search(rf"\b{option}\s*:\s*True\b", variables.get("PYTORCH_NPU_ALLOC_CONF", "")):
        problem = f"No graph can be captured with {option}:True in PYTORCH_NPU_ALLOC_CONF."
        object_to(BEGIN, problem, quote=option, cure="Remove that option.")
    if mode not in _MODES:
        object_to(BEGIN, f"capture_error_mode must be one of {', '.join(_MODES)}, but is {mode!r}.")
    if current_key()[1] == 0:
        cure = "Use `with torch.npu.graph(...)`, or select a torch.npu.Stream() first."
        object_to(BEGIN, "The default stream cannot be captured.", quote="non-default stream", cure=cure)


def may_record(call: Call, capture: Capture) -> bool:
    name = call.plan.name
    if _reads_values(call):
        problem = "It makes the host wait for the device's values while a graph is being captured."
        leave_out(_subject(name), problem, quote=STREAM_IS_CAPTURED, cure=_HOW_TO_KEEP.get(name, OUTSIDE))
        return False
    if _crosses(call):
        _check_transfer(call, capture)
    elif state.settings().limits and not capture.is_update:
        _check_kernel(call, capture)
    return True


def check_beside(call: Call, capture: Capture) -> None:
    """For a call on a stream that is no part of the capture."""
    is_guarded = capture.mode == "global" or (capture.mode == "thread_local" and capture.is_this_threads)
    if is_guarded and (call.plan.name == _ITEM or (_crosses(call) and _is_blocking(call))):
        problem = f"It is a blocking copy while another stream is being captured in mode {capture.mode!r}."
        cure = "Capture with capture_error_mode='relaxed', or move it out of the capture."
        object_to(_subject(call.plan.name), problem, quote=_blocking_code(capture), cure=cure)


def refuse_legacy_kernel(name: str, cure: str) -> None:
    problem = "It runs a legacy kernel, and those cannot be captured."
    object_to(name, problem, quote="Cannot run aclop operators", cure=cure)


def _check_transfer(call: Call, capture: Capture) -> None:
    name, argument = call.plan.name, "src" if call.plan.name == "aten::copy_" else "self"
    way = "to the host" if call.leaves_device else "from the host"
    if _is_blocking(call):
        problem, quote = f"It makes a blocking copy of argument {argument!r} {way}", _blocking_code(capture)
    elif (host := _host_side(call)) is not None and not is_pinned(host):
        problem, quote = f"It copies argument {argument!r} {way}'s memory that is not pinned", "107000"
    else:
        return
    problem += " while a graph is being captured."
    if call.leaves_device:
        leave_out(name, problem, quote=quote, cure=_PIN)
    elif not capture.is_update:
        object_to(name, problem, quote=quote, cure=_PIN)


def _check_kernel(call: Call, capture: Capture) -> None:
    name = call.plan.name
    if not name.startswith("aten::"):
        return
    if runs_legacy_kernel(call):
        cure = "Call torch.npu.set_compile_mode(jit_compile=False), and keep its tensors out of internal formats."
        refuse_legacy_kernel(name, cure)
    elif falls_back(call):
        problem = "It runs on the CPU, which takes blocking copies, while a graph is being captured."
        verdicts.doubt(name, problem, quote=_blocking_code(capture), cure=OUTSIDE)
    elif name.startswith(("aten::normal.float_Tensor", "aten::normal.Tensor_Tensor")):
        problem = "It reads the tensor std back to check it, while a graph is being captured."
        verdicts.doubt(
            name, problem, quote=STREAM_IS_CAPTURED, cure="Write it as mean + std * torch.randn_like(std)."
        )


def _subject(name: str) -> str:
    return f"{name} (Tensor.item)" if name == _ITEM else name


def _blocking_code(capture: Capture) -> str:
    return STREAM_IS_CAPTURED if capture.mode == "relaxed" else "107030"


def _reads_values(call: Call) -> bool:
    plan = call.plan
    if plan.name == "aten::index.Tensor":
        return has_mask(call.args[1])
    # This overload has its lengths as lists.
    return plan.needs_values and plan.name != "aten::_ctc_loss" and call.kwargs.get("output_size") is None


def _crosses(call: Call) -> bool:
    """Whether it copies any data between the host and the device."""
    if call.plan.name not in COPIES or not call.args[0].numel():
        return False
    return call.leaves_device or _host_side(call) is not None


def _host_side(call: Call) -> Any:
    """None for a download into a new tensor, which is pinned if the copy does not block."""
    on_device = [view for tensor, view in call.views if tensor is not view]
    return next((one for one in call.args[:2] if not any(one is view for view in on_device)), None)


def _is_blocking(call: Call) -> bool:
    return not (call.args[2] if len(call.args) > 2 else call.kwargs.get("non_blocking"))
