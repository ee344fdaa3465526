"""Fixtures for plugin authors. A test run that uses none of them loads neither torch nor any plugin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from opreg_core._internal.registry import Registry, default_registry
from opreg_core.errors import OpregError

if TYPE_CHECKING:
    from opreg_core.verification.cases import Case
    from opreg_core.verification.plan import Names
    from opreg_core.verification.results import OpResult

_MARK = "opreg_cases"
_NOTE = "opreg note"


class OpCase:
    """One sample of one overload: `op` is the overload's name, and `sample` is None if it has no samples."""

    def __init__(self, case: Case, request: pytest.FixtureRequest) -> None:
        self.op = case.entry.name
        self.sample = case.sample
        self._case = case
        self._request = request

    def verify(self, *, device: object = None, checks: Names = None, backends: Names = None) -> OpResult:
        """Make the checks of `opreg verify`. The test fails if one does, and is skipped if none could be made."""
        __tracebackhide__ = True
        from opreg_core.verification.plan import make_plan

        device = device or self._request.config.getoption("opreg_device")
        result = self._case.run(make_plan(device, checks, backends, thorough=True))
        if failures := result.with_status("failed"):
            traces = dict.fromkeys(failure.traceback for failure in failures if failure.traceback)
            pytest.fail(
                "\n\n".join(["\n".join(f"{self.op}: {one}" for one in failures), *traces]), pytrace=False
            )
        if result.status != "passed":
            pytest.skip(f"{self.op} is {result.status}: {result.reason}")
        # Properties travel with the test's report, from xdist's workers too.
        self._request.node.user_properties += [
            (_NOTE, f"{one.title} {one.status}: {one.detail}") for one in result.with_status("skipped")
        ] + [(_NOTE, f"{self.op}: {one}") for one in result.with_status("warning")]
        return result


@pytest.fixture
def opreg_registry() -> Iterator[Registry]:
    """A registry without the installed plugins. What `register(plugin)` adds to torch goes when the test ends."""
    registry = Registry(discover=False)
    registry.bind()
    yield registry
    registry.close()


@pytest.fixture
def opreg_case(request: pytest.FixtureRequest) -> OpCase:
    """Runs a test once for each sample of the ops that its `opreg_cases(pattern, plugin=None)` mark names."""
    case = getattr(request, "param", None)
    if case is None:
        pytest.fail(
            f"The fixture opreg_case needs a mark such as @pytest.mark.{_MARK}('ns::*').", pytrace=False
        )
    if isinstance(case, OpregError):
        pytest.fail(str(case), pytrace=False)
    return OpCase(case, request)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("opreg").addoption(
        "--opreg-device",
        default="cpu",
        metavar="DEVICE",
        help="the device of opreg_case.verify() (default: cpu)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARK}(pattern='*', plugin=None): the ops whose samples the fixture opreg_case gives"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker(_MARK)
    if mark is not None and "opreg_case" in metafunc.fixturenames:
        metafunc.parametrize("opreg_case", _parameters(*mark.args, **mark.kwargs), indirect=True)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = terminalreporter.stats.get("passed", ())
    notes = Counter(text for report in reports for name, text in report.user_properties if name == _NOTE)
    if notes:
        terminalreporter.section("opreg: skipped checks and warnings")
        for text, times in sorted(notes.items()):
            terminalreporter.line(f"[{times}] {text}")


def _parameters(pattern: str = "*", *, plugin: str | None = None) -> list[Any]:
    try:
        default_registry.bind()
        from opreg_core.verification.cases import cases

        found = [pytest.param(case, id=str(case)) for case in cases(default_registry, pattern, plugin)]
    except OpregError as error:
        return [pytest.param(error, id=pattern)]
    return found or [pytest.param(OpregError(f"No op matches {pattern!r}."), id=pattern)]
