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
        **fields: Any,
    ) -> None:
        """Declare an op under the name of its Python function. `fields` are those of `Family.op`.

        arch: by default 3510 if the name starts with "ascend950", and otherwise 2201.
        limits: those beyond `arch`, including whatever the vendor's kernel leaves undefined.
        on_npu: the guard runs `on_npu(op, *arguments)` after the meta. It may check values and convert
            arguments. `op` then applies the limits and densifies.
        column_major: the matrices that the vendor wants dense in that order.
        reads_nz: False if the kernel ignores its NZ flags.
        """
        schema = f"catlass::{raw_name or name}({parameters}) -> {results}"
        places = {slot.name: at for at, slot in enumerate(parse(schema).arguments)}
        flags = {places[of]: places[flag] for of, flag in _NZ_FLAGS if reads_nz and {of, flag} <= set(places)}
        built_for = BUILT_FOR[arch or (3510 if name.startswith("ascend950") else 2201)]
        flagged = Limit(
            "a tensor that was cast to FRACTAL_NZ has an NZ flag, which is set",
            partial(_tags_are_flagged, flags),
        )
        op = self.op(schema, limits=(built_for, *limits, flagged), python_name=name, **fields)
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


def _tags_are_flagged(flags: Mapping[int, int], call: Any) -> bool:
    """The kernels read raw storage, so only a flag can tell them that it is tiled."""
    args = list(vars(call).values())
    tagged = (at for at, value in enumerate(args) if hasattr(value, "is_cpu") and is_nz(value))
    return all(at in flags and args[flags[at]] not in NOT_NZ for at in tagged)
