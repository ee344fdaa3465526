"""Autograd takes arguments and results as one flat row, in which a list of tensors is spread out."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from opreg_core.authoring.call import Unsaved


class Slots:
    """An op's arguments, or its results. `types` are the schema's, and the collections hold places."""

    def __init__(
        self,
        names: Sequence[str],
        types: Sequence[str],
        saved: Collection[int],
        constant: Collection[int] = (),
    ) -> None:
        self.names, self.saved, self.constant = names, saved, constant
        self.tensors = {place for place, kind in enumerate(types) if "Tensor" in kind}
        self.lists = sorted(place for place in self.tensors if "[" in types[place])
        self._row_for = lru_cache(16)(lambda lengths: Row(self, dict(lengths)))
        self._plain = Row(self, {})

    def flatten(self, values: list[Any]) -> tuple[Row, list[Any]]:
        if not self.lists:
            return self._plain, values
        row = self._row_for(tuple((at, len(values[at])) for at in self.lists if values[at] is not None))
        return row, row.flat(values)


class Row:
    """The slots of one call, given the length of each list. Its indices are those of the flat row."""

    def __init__(self, slots: Slots, lengths: dict[int, int]) -> None:
        self.lengths, self._count = lengths, len(slots.names)
        places = [place for place in range(self._count) for _ in range(lengths.get(place, 1))]
        self.names = [slots.names[place] for place in places]
        self.tensors = [index for index, place in enumerate(places) if place in slots.tensors]
        self.saved = [index for index in self.tensors if places[index] in slots.saved]
        self.constant = [index for index in self.tensors if places[index] in slots.constant]
        self._unsaved = [index for index in self.tensors if index not in self.saved]

    def flat(self, values: Sequence[Any]) -> list[Any]:
        """A list that is None stands for as many Nones."""
        row: list[Any] = []
        for place, value in enumerate(values):
            row += (
                [value]
                if place not in self.lengths
                else [None] * self.lengths[place]
                if value is None
                else value
            )
        return row

    def grouped(self, row: Sequence[Any]) -> list[Any]:
        if not self.lengths:
            return list(row)
        items = iter(row)
        return [
            [next(items) for _ in range(self.lengths[place])] if place in self.lengths else next(items)
            for place in range(self._count)
        ]

    def outline(self, row: Sequence[Any], saved: list[Any]) -> list[Any]:
        """The row without its tensors. Those that are to be kept go to `saved`."""
        outline = list(row)
        for index in self.saved:
            saved.append(row[index])
            outline[index] = None
        for index in self._unsaved:
            if row[index] is not None:
                outline[index] = Unsaved(row[index], self.names[index])
        return outline

    def restored(self, outline: list[Any], saved: Any) -> list[Any]:
        """The inverse of `outline`, given an iterator over what was kept."""
        row = outline.copy()
        for index in self.saved:
            row[index] = next(saved)
        return self.grouped(row) if self.lengths else row
