"""The private torch APIs that this family uses."""

from __future__ import annotations

from torch._guards import TracingContext
from torch._subclasses.fake_tensor import DataDependentOutputException


def refuse_tracing(reason: str) -> None:
    """In a meta: make torch.compile run this call eagerly. With fullgraph, and in export, it raises."""
    if TracingContext.try_get() is not None:
        raise DataDependentOutputException(reason)  # type: ignore[arg-type]
