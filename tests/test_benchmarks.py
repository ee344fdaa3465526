"""The benchmarks' harness and runner, on made-up amounts: nothing here depends on a real timing."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

ROOT = Path(__file__).parents[1]
SECONDS = {"µs": 1e-6, "ms": 1e-3, "s": 1}


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("harness")


def test_a_printed_ratio_is_the_ratio_of_the_printed_times(harness):
    draw = random.Random(0)
    pairs = [(10 ** draw.uniform(-7, 2), 10 ** draw.uniform(-7, 2)) for _ in range(2000)]
    for times in [*pairs, (142e-6, 105e-6), (999.7e-6, 0.9997)]:
        figure = harness.Figure("row", *times)
        ours, peer = (
            float(number) * SECONDS[unit] for number, unit in map(str.split, figure.detail.split(" / "))
        )
        assert (ours, peer) == pytest.approx(times, rel=0.005)
        half_a_digit = 0.5001 * 10 ** (int(f"{ours / peer:e}".partition("e")[2]) - 2)
        assert abs(float(figure.measured.removesuffix("x")) - ours / peer) <= half_a_digit


def test_rates_are_printed_as_they_are_divided(harness):
    figure = harness.Figure("row", 1234.5, 9.94, at_least=125, unit="tokens/s")
    assert (figure.measured, figure.detail, figure.holds) == ("124x", "1230 / 9.94 tokens/s", False)


def test_the_verdict_follows_the_printed_figures(harness):
    assert harness.Figure("row", 1.2004, 1, at_most=1.2).holds
    assert not harness.Figure("row", 1.21, 1, at_most=1.2).holds


@pytest.mark.parametrize("amounts", [(30e-6, None), (-1e-6, 1), (1, 0), (float("nan"), 1)])
def test_a_speed_needs_two_real_amounts(harness, amounts):
    with pytest.raises(ValueError, match="row: a"):
        harness.Figure("row", *amounts, at_most=50e-6)


def test_the_fastest_peer_counts(harness, monkeypatch):
    monkeypatch.setattr(harness, "_timed", lambda function, count: function())
    assert harness.time_ratio("row", lambda: 6, lambda: 4, lambda: 3, lambda: 5).detail == "6 s / 3 s"


@pytest.mark.parametrize("wrong", [[1, 2.1], [1, torch.nan], [1, torch.inf], [[1, 2]]])
def test_a_peer_with_another_result_is_not_timed(harness, monkeypatch, wrong):
    monkeypatch.delattr(harness, "_timed")
    ours, close, other = (lambda x=x: [torch.tensor(x)] for x in ([1, 2], [1, 2.01], wrong))
    with pytest.raises(AssertionError, match=r"row: .*the peer"):
        harness.time_ratio("row", ours, close, other, agree_within=0.01)
    harness.check_agreement("row", ours(), close(), 0.01)


def run_copy(folder, endings, *options):
    """Runs the real runner on benchmarks that each give one row and then end in their own way."""
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks", ignore=shutil.ignore_patterns("bench_*"))
    for name, ending in endings.items():
        (folder / "benchmarks" / f"bench_{name}.py").write_text(
            "import os, time\nfrom harness import *\ndef measure():\n"
            f"    yield Figure('{name} <row>', 3e-3, 2e-3, at_most=2)\n    {ending}\n"
        )
    command = [sys.executable, "benchmarks/run.py", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_publishing_keeps_every_row_that_was_measured(tmp_path):
    (tmp_path / "docs").mkdir()
    before = Path(shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "docs")).read_text("utf-8")
    endings = {
        "attention": "raise OSError('no | model\\nmore')",
        "cli": "os._exit(3)",
        "new": "yield Unmeasured('int8', 'no VNNI'); yield Figure('slow', 2, 1, at_most=1)",
    }
    assert run_copy(tmp_path, endings, "--publish", "--json", "out.json").returncode == 1

    page = (tmp_path / "docs" / "performance.md").read_text("utf-8")
    assert all(f"| {name} <row> | 1.5x | ≤ 2 | 3 ms / 2 ms |" in page for name in endings)
    assert r"| bench_attention.py | failed |  | OSError: no \| model |" in page
    assert "| bench_cli.py | failed |  | its process ended with 3 |" in page
    assert "| int8 | skipped |  | no VNNI |\n| slow | 2x (miss) | ≤ 1 | 2 s / 1 s |" in page
    assert f"torch {torch.__version__}" in page
    assert page.startswith(before.partition("<!-- figures -->")[0])
    assert page.endswith(before.partition("<!-- end of figures -->")[2])
    labels = set(ElementTree.parse(tmp_path / "docs" / "performance.svg").getroot().itertext())
    assert {"The registry", "cli <row>", "slow"} <= labels
    last = {"name": "slow", "value": 2, "at_most": 1, "at_least": None, "unit": "x", "detail": "2 s / 1 s"}
    assert json.loads((tmp_path / "out.json").read_text())[-1] == last


def test_a_skipped_row_is_no_failure(tmp_path):
    result = run_copy(tmp_path, {"cli": "yield Unmeasured('int8', 'no [b]VNNI')"})
    assert result.returncode == 0
    assert "no [b]VNNI" in result.stdout


def test_a_benchmark_that_hangs_is_ended(tmp_path):
    result = run_copy(tmp_path, {"cli": "time.sleep(600)"}, "--patience", "0.5")
    assert result.returncode == 1
    assert "no row came for 0.5 s" in result.stdout
