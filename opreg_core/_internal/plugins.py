"""One plugin's record: where it came from, what it declares, and whether it works."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from opreg_core import settings
from opreg_core._internal.collection import Contribution
from opreg_core.authoring.family import Family
from opreg_core.declarations import Op
from opreg_core.errors import PluginError, chain_text

State = Literal["loaded", "failed", "disabled"]


@dataclass(eq=False)
class Plugin:
    """`distribution` is None for a plugin that was registered by hand."""

    name: str
    version: str | None = None
    distribution: str | None = None
    state: State = "loaded"
    error: str | None = None
    cause: BaseException | None = None
    lost_to: Plugin | None = None
    notes: tuple[str, ...] = ()
    declares: Contribution = field(default_factory=lambda: Contribution(None))

    def __str__(self) -> str:
        origin = f" ({self.distribution} {self.version})" if self.distribution else ""
        return f"{self.name!r}{origin}"

    @property
    def listed(self) -> bool:
        """A plugin that another one registers for its own ends hides behind a leading underscore."""
        return self.distribution is not None or not self.name.startswith("_")

    def collect(self, load: Callable[[], object]) -> None:
        try:
            self.declares = Contribution(load())
            self.declares.collect()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.fail(error)

    def fail(self, cause: BaseException) -> None:
        why = str(cause) if isinstance(cause, PluginError) else chain_text(cause)
        cure = "Correct the plugin and register it again"
        if self.distribution:
            cure = (
                f"Update or reinstall it, remove it (pip uninstall {self.distribution}), "
                f"or skip it with {settings.DISABLE}={self.name}"
            )
        stop = "" if why.endswith((".", "?")) else "."
        self.state, self.cause = "failed", cause
        self.error = f"opreg plugin {self} failed: {why}{stop} {cure}."

    def failure(self, context: str = "") -> PluginError:
        """A fresh error for each asker, so that tracebacks do not pile up."""
        error = PluginError(f"{context}{self.error}")
        error.__cause__ = self.cause
        return error

    def revive(self) -> None:
        self.state, self.error, self.cause, self.lost_to = "loaded", None, None, None

    def names(self) -> set[str]:
        """What users may call it, in lower case."""
        return {name.lower() for name in (self.name, self.distribution) if name}

    def namespaces(self) -> set[str]:
        """The namespaces that it is known, or by its name likely, to fill."""
        named = {name.replace("-", "_").removeprefix("opreg_") for name in self.names()}
        declared = {op.schema.partition("::")[0].strip() for op in self.declares[Op]}
        return named | declared | {family.namespace for family in self.declares[Family]}


class PluginFault(Exception):
    """Carries a failure out of a step that serves all plugins, with the plugin to blame and any that it lost to."""

    def __init__(self, plugin: Plugin, cause: BaseException, rival: Plugin | None = None) -> None:
        super().__init__(plugin.name)
        self.rival = rival
        self.plugin = plugin
        self.cause = cause


@contextmanager
def blaming(plugin: Plugin, what: str) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise PluginFault(plugin, error) from None
    except Exception as error:
        refusal = PluginError(f"torch refused {what}: {error}")
        refusal.__cause__ = error
        raise PluginFault(plugin, refusal) from None
