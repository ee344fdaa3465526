"""What the vendor's allocator says when memory runs out, and the calls whose needs are known beforehand."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import torch

from opreg_sim.rules.verdicts import refuse
from opreg_sim.settings import size_text

_HOST_REFUSAL = re.compile(r"DefaultCPUAllocator: .*you tried to allocate (\d+) bytes")
_FRACTION = re.compile(r"(?:^|,)per_process_memory_fraction:([^,]*)")


def run_out(index: int, block: int, held: int, total: int, fraction: float) -> None:
    sizes = {
        "total capacity": total,
        "already allocated": held,
        "current active": held,
        "free": max(total - held, 0),
        **({"allowed": int(total * fraction)} if fraction < 1 else {}),
        "reserved in total by PyTorch": held,
    }
    listed = "; ".join(f"{size_text(size)} {label}" for label, size in sizes.items())
    vendors_text = f"NPU out of memory. Tried to allocate {size_text(block)} (NPU {index}; {listed})."
    refuse(
        "the allocator",
        f"The device is out of memory: the program may use {size_text(int(total * fraction))}.",
        quote="NPU out of memory",
        cure="Hold fewer or smaller tensors, or simulate a larger card with --memory.",
        error=partial(_out_of_memory, vendors_text),
    )


def _out_of_memory(vendors_text: str, verdict: str) -> Exception:
    error = torch.OutOfMemoryError(f"{vendors_text}\n{verdict}")
    # That the host could not serve the request either is beside the point.
    error.__suppress_context__ = True
    return error


def refused_by_host(error: RuntimeError) -> int:
    """The bytes that the host's allocator could not give, or 0 for any other error."""
    found = _HOST_REFUSAL.search(str(error))
    return int(found[1]) if found else 0


def configured_fraction() -> float:
    """The share of the card that the allocator's variable allows."""
    options = os.environ.get("PYTORCH_NPU_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    *_, text = "1", *_FRACTION.findall("".join(options.split()))
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    refuse(
        "the allocator",
        f"Its environment variable has per_process_memory_fraction:{text}.",
        quote="per_process_memory_fraction is invalid",
        cure="Give a number from 0 to 1.",
    )
    return 1.0


_Args = Sequence[Any]
_Options = Mapping[str, Any]


def _sized(place: int, dtype: torch.dtype | None, args: _Args, options: _Options) -> int:
    return int(prod(args[place]) * (options.get("dtype") or dtype or torch.get_default_dtype()).itemsize)


def _like(args: _Args, options: _Options) -> int:
    return int(args[0].numel() * (options.get("dtype") or args[0].dtype).itemsize)


def _resized(args: _Args, options: _Options) -> int:
    size = (args[0].storage_offset() + prod(args[1])) * args[0].itemsize
    return int(size) if size > args[0].untyped_storage().nbytes() and 0 not in args[1] else 0


# The least that a call allocates. Asked first, so that the host never fills a tensor that the card has no room for.
REQUESTS: dict[str, Callable[[_Args, _Options], int]] = {
    **{f"aten::{name}": partial(_sized, 0, None) for name in ("zeros", "ones", "rand", "randn")},
    **{f"aten::{name}_like": _like for name in ("zeros", "ones", "full", "rand", "randn")},
    "aten::full": lambda args, options: _sized(
        0, None if type(args[1]) is float else torch.bool, args, options
    ),
    "aten::randint": partial(_sized, 1, torch.int64),
    "aten::randint.low": partial(_sized, 2, torch.int64),
    "aten::clone": _like,
    "aten::repeat": lambda args, options: _like(args, options) * prod(args[1]),
    "aten::resize_": _resized,
}
