"""Every sample of every installed op, through the checks of `opreg verify`."""

import pytest

from opreg_core.services import catalogue


def test_every_overload_is_complete():
    entries = [entry for entry in catalogue().entries.values() if entry.plugin.name in ("atb", "catlass")]
    assert len(entries) == 37 + 78
    for entry in entries:
        assert entry.op.doc and entry.op.samples and entry.op.limits and entry.meta, entry.name


@pytest.mark.opreg_cases("*")
def test_eager_checks_and_opcheck(opreg_case):
    checks = ["schema", "targets", "run", "writes", "meta", "repeat", "backward", "strided", "sizes"]
    # Tracing an NZ layout's backward with symbolic sizes takes seconds, so the exhaustive sweep does that.
    slow = opreg_case.op.startswith("catlass::") and "NZ" in getattr(opreg_case.sample, "name", "")
    result = opreg_case.verify(checks=checks + ([] if slow else ["opcheck"]))
    assert result.status == "passed"
    # The vendor's op refuses a strided weight, and so does ours.
    if opreg_case.op != "npu::npu_convert_weight_to_int4pack":
        assert "strided (portable)" not in [one.title for one in result.with_status("warning")], result


@pytest.mark.exhaustive
@pytest.mark.opreg_cases("*")
def test_every_backend_and_export(opreg_case):
    result = opreg_case.verify(checks="opcheck compile dynamic export", backends="aot_eager inductor opreg")
    assert result.status == "passed"
