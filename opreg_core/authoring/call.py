"""What a backward function gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from opreg_core.errors import PluginError


class _Fields(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    needs_grad: tuple[Any, ...]


class Call(_Fields):
    """The forward call, with defaults filled in. Each argument is also an attribute, under its name.

    args, kwargs: the positional and the keyword-only arguments. A written one has its value from before.
    needs_grad: for each argument in order, whether its gradient is wanted; a list for a list of tensors.
    outputs: the results.

    Of a tensor that `Op.saves` leaves out, only `shape`, `dtype` and `device` can be read.
    """

    outputs: tuple[Any, ...]
    _names: tuple[str, ...]

    @classmethod
    def of(
        cls,
        names: tuple[str, ...],
        values: list[Any],
        positional: int,
        needs_grad: tuple[Any, ...],
        outputs: tuple[Any, ...],
    ) -> Call:
        kwargs = (
            dict(zip(names[positional:], values[positional:], strict=True)) if positional < len(names) else {}
        )
        call = tuple.__new__(cls, (tuple(values[:positional]), kwargs, needs_grad))
        call.__dict__.update(zip(names, values), outputs=outputs, _names=names)  # noqa: B905 (`strict` is slow)
        return call

    def wants(self, argument: str) -> bool:
        """Whether the gradient of an argument, or of any tensor in a list, is wanted."""
        place = self._names.index(argument)
        needed = self.needs_grad[place] if place < len(self.needs_grad) else False
        return any(needed) if isinstance(needed, list) else bool(needed)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Unsaved:
    """Stands for a tensor that was not saved. None would pass for an absent argument."""

    __slots__ = ("_what", "device", "dtype", "shape")

    def __init__(self, tensor: Any, what: str) -> None:
        self.shape, self.dtype, self.device, self._what = tensor.shape, tensor.dtype, tensor.device, what

    def __repr__(self) -> str:
        return f"<{self._what}, not saved>"

    def _refuse(self, *args: object) -> NoReturn:
        raise PluginError(f"A backward uses {self._what}, which the op's `saves` leaves out.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, Unsaved):
                value._refuse()
        raise PluginError("A backward uses a tensor which the op's `saves` leaves out.")

    __bool__ = __getitem__ = __neg__ = __pow__ = __matmul__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
