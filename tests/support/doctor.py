"""Made-up installs for the tests of `opreg doctor`, and short ways to read its findings."""

import json
import sys
import textwrap

from support.processes import run

FAKE_TORCH = """
    from types import SimpleNamespace
    __version__ = "2.13.0"
    version = SimpleNamespace(cuda=None, hip=None)
    compiled_with_cxx11_abi = lambda: True
"""


def write(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return path


def add_package(site, module, code="", *, version="1.0", requires=(), entry_points=""):
    """Install a package and its metadata in the folder `site`."""
    info = site / f"{module}-{version}.dist-info"
    headers = [f"Name: {module}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in requires)]
    write(info / "METADATA", "\n".join(["Metadata-Version: 2.1", *headers, ""]))
    write(info / "entry_points.txt", entry_points)
    return write(site / module / "__init__.py", code).parent


def run_doctor(*args, **options):
    return run([sys.executable, "-m", "opreg_core.cli", "doctor", *args], check=False, **options)


def doctor_findings(*args, **options):
    """The findings of one run by check, after seeing that its status and its JSON agree."""
    from opreg_core import Finding

    result = run_doctor("--json", *args, **options)
    assert not result.stderr
    report = json.loads(result.stdout)
    checks = {check["name"]: [Finding(**found) for found in check["findings"]] for check in report["checks"]}
    errors = sum(finding.level == "error" for findings in checks.values() for finding in findings)
    assert (report["errors"], report["healthy"], result.returncode) == (errors, not errors, min(errors, 1))
    return checks


def the(findings, level, words=""):
    """The one finding of that level whose text holds those words."""
    findings = list(findings)
    matches = [finding for finding in findings if finding.level == level and words in finding.text]
    assert len(matches) == 1, findings
    return matches[0]


def levels(findings):
    return {finding.level for finding in findings}
