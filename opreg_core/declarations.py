"""What a plugin can declare. All of it is plain data, and none of it needs torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from opreg_core.schema import overload_name
from opreg_core.targets import Target


@dataclass(frozen=True)
class Limit:
    """One thing that the vendor's hardware demands of a call. Portable kernels ignore it.

    `text` states the demand. `holds(call)` tests it, where `call` has each argument as an attribute
    (under its `Op.arg_names` name, if any) with defaults filled in; without `holds`, no call passes.
    `on` and `unless_on` are globs over chip names that say where the limit applies. An `inferred`
    limit is a deduction and not a documented fact. `got(call)` adds the offending value to a refusal.
    A `silent` limit is one that the hardware does not check: it misreads the call.
    """

    text: str
    holds: Callable[[Any], object] | None = None
    _: KW_ONLY
    on: Sequence[str] = ("*",)
    unless_on: Sequence[str] = ()
    inferred: bool = False
    got: Callable[[Any], object] | None = None
    silent: bool = False


@dataclass(frozen=True)
class Sample:
    """One valid call, built from CPU tensors. The tolerances bound how far providers may differ.

    `formats` maps names of tensor arguments to targets. Each gets its tensor once that is on the device,
    and returns it in the storage format that the call needs, with the same values, shape and strides.
    Without `exact_backward`, the op's backward is on purpose not the derivative here, and is only run.
    """

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    name: str = ""
    rtol: float | None = None
    atol: float | None = None
    formats: Mapping[str, Target] = field(default_factory=dict)
    exact_backward: bool = True


@dataclass(frozen=True)
class TorchNeed:
    """The oldest torch that can run an op, and the feature that older ones lack."""

    version: str
    feature: str


@dataclass(frozen=True)
class Op:
    """One overload, given by its full schema: "ns::name.overload(Tensor x) -> Tensor".

    writes: arguments that the op changes although its schema does not say so.
    returns: for each result, the argument that it is (or None), where the schema does not say so.
        An item of a list is "out[0]".
    backward: `backward(call, *grads)` gets a `Call` and a gradient for each result. It returns one
        gradient or None per leading argument, or a dict of gradients by argument name. False denies a
        traceable op its gradient.
    saves: the argument names and result positions that the backward needs; by default every argument.
    non_differentiable: the positions of results that carry no gradient.
    tags: names of `torch.Tag`s, such as "nondeterministic_seeded" for an op that draws random numbers.
    traceable: the portable kernel is plain torch and reads no values, so it also serves as meta,
        gradient and decomposition.
    autocast: "lower" or "float32", the precision to which autocast brings floating-point arguments.
    rules: gets torch's overload once, before its first use, to register vmap, sharding or FLOP rules.
    samples: a function without arguments that yields fresh, seeded `Sample`s.
    host_args: tensor arguments that stay on the CPU when the others are on a device.
    host_results: the positions of results that are on the CPU whatever the device.
    limits: `Limit`s, or a function `(chip, *args, **kwargs)` that yields reasons for refusal.
    needs: makes the op unavailable, with a reason, on an older torch.
    arg_names, python_name: what users call the arguments and the op, where the schema differs.
    vendor_module: the module in which the vendor's package offers the op, such as "torch_npu.atb".
    """

    schema: str
    _: KW_ONLY
    doc: str = ""
    writes: Sequence[str] = ()
    returns: Sequence[str | None] = ()
    backward: Target | Literal[False] | None = None
    samples: Target | None = None
    host_args: Sequence[str] = ()
    limits: Sequence[Limit] | Target = ()
    needs: TorchNeed | None = None
    arg_names: Sequence[str] = ()
    python_name: str | None = None
    saves: Sequence[str | int] | None = None
    non_differentiable: Sequence[int] = ()
    tags: Sequence[str] = ()
    traceable: bool = False
    autocast: Literal["lower", "float32"] | None = None
    rules: Target | None = None
    vendor_module: str | None = None
    host_results: Sequence[int] = ()

    @property
    def name(self) -> str:
        """The overload's name: "ns::op" or "ns::op.overload"."""
        return overload_name(self.schema)


@dataclass(frozen=True)
class Kernel:
    """One provider's implementation of an overload, for one device type or (None) for all.

    The highest priority wins, then the more specific device, then the provider's name. Where
    `supports(*args, **kwargs)` is false, the call passes to the next kernel. As for any torch kernel,
    arguments that equal their default are left out, so both functions repeat the schema's defaults.
    Where a module in `requires` is not installed, or `obstacle()` gives a reason, the kernel steps aside.

    A `planned` target is called once for each signature, after the op's own checks. It returns the function
    that runs such calls, or None to pass them on. That function passes one on by returning `NotImplemented`.
    With `eager_only`, tracers and transforms go on inlining a traceable op's portable kernel.
    """

    op: str
    target: Target
    _: KW_ONLY
    provider: str
    device: str | None = None
    priority: int = 0
    supports: Target | None = None
    requires: Sequence[str] = ()
    obstacle: Target | None = None
    planned: bool = False
    eager_only: bool = False


@dataclass(frozen=True)
class Meta:
    """An overload's shape function. With a device it is a rule for that device's fake tensors only."""

    op: str
    target: Target
    _: KW_ONLY
    device: str | None = None


@dataclass(frozen=True)
class Backend:
    """A `torch.compile` backend. `entry_point` marks one that Dynamo finds itself, so it is only listed."""

    name: str
    target: Target
    _: KW_ONLY
    doc: str = ""
    entry_point: bool = False


@dataclass(frozen=True)
class Vendor:
    """A native library that defines a namespace's ops itself, and so must load before opreg defines them.

    module: the Python package that brings the library. Where it cannot be found, the library is absent.
    load: loads the library or raises. It runs once, at the namespace's first use or after `module` is
        imported by someone else.
    cure: what to do about an absent library, or a failure that no `Cure` matches.
    mirror: a package of the plugin that has `module`'s names and signatures, and so can stand in for it.
    guard: for kernels that trust their arguments. `guard(op, overload)` gets an `Op` and torch's overload,
        and returns the function that the package's Python functions reach on `device` instead. It is the
        kernel of a twin in `torch.ops.NAMESPACE_guarded`, so it also runs in compiled and exported code.
    """

    namespace: str
    _: KW_ONLY
    module: str
    load: Target
    device: str
    cure: str
    provider: str = "vendor"
    priority: int = 0
    mirror: str | None = None
    guard: Target | None = None


@dataclass(frozen=True)
class Cure:
    """What a loader's error means. `pattern` is a regular expression, searched in the whole error chain."""

    pattern: str
    cause: str
    cure: str


@dataclass(frozen=True)
class Converter:
    """Lowers an overload for a graph compiler. The backend that drives `compiler` sets the signature."""

    op: str
    target: Target
    _: KW_ONLY
    compiler: str


@dataclass(frozen=True)
class DeviceOverrides:
    """Inductor's `DeviceOpOverrides` for a device type: `target()` builds them, if `when()` agrees."""

    device: str
    target: Target
    _: KW_ONLY
    when: Target | None = None


@dataclass(frozen=True)
class Check:
    """A check for `opreg doctor`: `target` yields `Finding`s, and never imports torch itself."""

    name: str
    target: Target


@dataclass(frozen=True)
class Finding:
    """What a `Check` saw. `cure` is the line that puts it right."""

    level: Literal["ok", "info", "warning", "error"]
    text: str
    cure: str = ""


@dataclass(frozen=True)
class Command:
    """A subcommand of `opreg`: `target` is a click command, imported when it is run."""

    name: str
    target: Target
    _: KW_ONLY
    help: str = ""
