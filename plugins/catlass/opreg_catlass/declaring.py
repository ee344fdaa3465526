"""What CATLASS adds to a `Family`: an op's architecture, and what its guard must know. No torch here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from opreg_ascend.formats import is_nz
from opreg_catlass.vendor import BUILT_FOR
from opreg_core import Factory, Family, Limit, Target
from opreg_core.schema import parse

FMT = "bool transA=False, bool transB=False, bool formatA=False, bool formatB=False"
USE_NZ = FMT.replace("format", "useNz")
NO_FLAGS = (False, False, False, False)
# The values of a flag that say that an operand is not NZ.
NOT_NZ = (False, "nd")
_NZ_FLAGS = (
    *(("mat1", flag) for flag in ("formatA", "useNzA")),
    *(("mat2", flag) for flag in ("formatB", "useNzB")),
    *((pages, "cache_layout") for pages in ("key", "value")),
)
_FLAGGED = "a tensor that was cast to FRACTAL_NZ is whole, has 8 or 16 bits, and has an NZ flag, which is set"
_DENSE = "each tensor is dense and starts its storage, as `x.contiguous().clone()` does"


class Habits(NamedTuple):
    """How the vendor's kernel wants its arguments. `nz_flags` maps an operand's position to its flag's."""

    on_npu: Target | None
    column_major: Sequence[str]
    nz_flags: Mapping[int, int]


HABITS: dict[str, Habits] = {}


class CatlassFamily(Family):
    def __init__(self, folder: str) -> None:
        super().__init__("catlass", f"opreg_catlass.{folder}", numbered=True)

    def add(
        self,
        name: str,
        parameters: str,
        *,
        results: str = "Tensor",
        raw_name: str | None = None,
        arch: int | None = None,
        limits: Sequence[Limit] = (),
        on_npu: Target | None = None,
        column_major: Sequence[str] = (),
        reads_nz: bool = True,
        reads_storage: bool = True,
        **fields: Any,
    ) -> None:
        """Declare an op under the name of its Python function. `fields` are those of `Family.op`.

        arch: by default 3510 if the name starts with "ascend950", and otherwise 2201.
        limits: those beyond `arch`, including whatever the vendor's kernel leaves undefined.
        on_npu: the guard runs `on_npu(op, *arguments)` after the meta. It may check values and convert
            arguments. `op` then applies the limits and densifies.
        column_major: the matrices that the vendor wants dense in that order.
        reads_nz: False if the kernel ignores its NZ flags.
        reads_storage: False if the vendor copies the operands first, and so takes any view.
        """
        schema = f"catlass::{raw_name or name}({parameters}) -> {results}"
        places = {slot.name: at for at, slot in enumerate(parse(schema).arguments)}
        flags = {places[of]: places[flag] for of, flag in _NZ_FLAGS if reads_nz and {of, flag} <= set(places)}
        built_for = BUILT_FOR[arch or (3510 if name.startswith("ascend950") else 2201)]
        raw_reads = [
            Limit(
                _FLAGGED,
                lambda call: not _unflagged(flags, call),
                got=partial(_unflagged, flags),
                silent=True,
            ),
            Limit(
                _DENSE,
                lambda call: not _scattered(column_major, call),
                got=partial(_scattered, column_major),
                silent=True,
            ),
        ]
        limits = (built_for, *limits, *raw_reads[: 2 if reads_storage else 1])
        op = self.op(schema, limits=limits, python_name=name, **fields)
        HABITS[op.name] = Habits(on_npu and self.target(on_npu), column_major, flags)
        portable = self.kernels.pop()
        self.kernels.append(replace(portable, target=_ReadingTags(portable.target, flags, op.writes)))


class _ReadingTags(Factory):
    def __init__(self, kernel: Target, flags: Mapping[int, int], written: Sequence[str]) -> None:
        super().__init__(
            "opreg_catlass.tags:reading_tags", kernel, flags, [int(name[1:]) for name in written]
        )

    def __repr__(self) -> str:
        return str(self.args[0])


def _unflagged(flags: Mapping[int, int], call: Any) -> str:
    """The kernels read raw storage, so only a flag can tell them that it is tiled, and only in strips of 32 bytes."""
    args = list(vars(call).values())

    def is_readable(at: int, tensor: Any) -> bool:
        is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()
        return at in flags and args[flags[at]] not in NOT_NZ and tensor.itemsize <= 2 and is_whole

    return ", ".join(
        f"another as {name}"
        for at, (name, value) in enumerate(vars(call).items())
        if hasattr(value, "is_cpu") and is_nz(value) and not is_readable(at, value)
    )


def _scattered(column_major: Sequence[str], call: Any) -> str:
    """The kernels read from the start of a storage, whatever the strides."""
    found = []
    for name, value in vars(call).items():
        if hasattr(value, "is_cpu") and value.numel():
            if not (value.mT if name in column_major else value).is_contiguous():
                found.append(f"a transposed or strided {name}")
            elif value.storage_offset():
                found.append(f"{name} at an offset")
    return ", ".join(found)
