"""The command, run as a user runs it, beside plugins and builds of torch that misbehave."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from support.doctor import add_package, doctor_findings, levels, run_doctor, the
from support.processes import environment, run_python

HEADER = "import os, sys, time\nfrom opreg_core import Check, Finding, Op, hookimpl\n"


def add_plugin(site, name, code=""):
    module = f"plugin_{name}"
    add_package(site, module, HEADER + textwrap.dedent(code), entry_points=f"[opreg]\n{name} = {module}")


def add_checks(site, name, code):
    """Each function in `code` becomes a check."""
    hook = """
        @hookimpl
        def opreg_checks():
            return [Check(name[6:], f) for name, f in globals().items() if name.startswith("check_")]
    """
    add_plugin(site, name, textwrap.dedent(code) + textwrap.dedent(hook))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_a_machine_without_ascend_is_healthy_and_the_doctor_imports_nothing_risky(tmp_path):
    if os.path.exists("/usr/local/Ascend"):
        pytest.skip("this machine has Ascend software")
    code = """
        import sys
        from opreg_core.cli import main
        assert not main(["doctor"], standalone_mode=False)
        loaded = {name.partition(".")[0] for name in sys.modules}
        assert {name for name in loaded if name.startswith(("torch", "opreg"))} == {"opreg_core"}
    """
    result = run_python(code, env={"HOME": tmp_path}, cwd=tmp_path)
    assert "No Ascend software is installed, so portable kernels will run." in result.stdout
    assert result.stdout.endswith("\nHealthy.\n")
    assert "\x1b" not in result.stdout and not result.stderr
    assert not list(tmp_path.iterdir())


def test_each_broken_plugin_breaks_only_itself(tmp_path):
    plugins = {
        "aborts": "print('last words', flush=True); os.abort()",
        "quits": "os._exit(0)",
        "exits": "sys.exit(3)",
        "raises": "raise KeyError('gone') from OSError('root cause')",
        "prints": "print('{\"not\": json'); os.write(2, b'\\xff\\x1b[31m[red]')",
        "first": "@hookimpl\ndef opreg_ops(): return [Op('a::f(Tensor x) -> Tensor')]",
        "second": "@hookimpl\ndef opreg_ops(): return [Op('a::f(Tensor x) -> Tensor')]",
        "typed": "@hookimpl\ndef opreg_ops(): return [Op('b::f(Tensr x) -> Tensor')]",
        "off": "os.abort()",
    }
    for name, code in plugins.items():
        add_plugin(tmp_path, name, code)
    env = {"OPREG_PLUGINS": ",".join(plugins), "OPREG_DISABLE": "off", "OPREG_STRICT": "1"}
    found = doctor_findings(env=env, path=[tmp_path])["Plugins"]

    aborted = the(found, "error", "aborts (plugin_aborts 1.0) crashes the process")
    assert "last words" in aborted.text
    assert aborted.cure.endswith("run: export OPREG_DISABLE=aborts,$OPREG_DISABLE")
    the(found, "error", "quits (plugin_quits 1.0) exits with status 0")
    the(found, "error", "SystemExit: 3")
    the(found, "error", "KeyError: 'gone' <- OSError: root cause")
    assert the(found, "warning", "prints as it loads").text.endswith('{"not": json\n\ufffd[red]')
    the(found, "error", "although plugin 'first'")
    the(found, "error", "malformed schema")
    the(found, "info", "off (plugin_off 1.0) is switched off")
    the(found, "ok", "The working plugins register 1 op.")


@pytest.mark.exhaustive
def test_a_plugin_that_crashes_only_beside_torch_is_named(tmp_path):
    add_plugin(tmp_path, "late", "if 'torch' in sys.modules: os.abort()")
    add_plugin(tmp_path, "fine")
    found = doctor_findings(env={"OPREG_PLUGINS": "late fine"}, path=[tmp_path])["Plugins"]
    the(found, "error", "late (plugin_late 1.0) loads, but registering it crashes")
    the(found, "ok", "fine (plugin_fine 1.0) loads")


def test_a_broken_check_keeps_its_findings_and_the_later_checks(tmp_path):
    add_package(tmp_path, "torch", "raise ImportError('no good')", version="2.13.0")
    checks = """
        def check_aborts():
            yield Finding("info", "before the end")
            os.abort()
        def check_exits():
            sys.exit("bye")
        def check_wrong():
            yield Finding("fatal", "x")
        def check_reads():
            input()
        def check_noisy():
            print("noise")
            return [Finding("warning", "[bold]odd \\udc80", "Run: echo 'a  b'")]
        def check_silent():
            pass
    """
    add_checks(tmp_path, "demo", checks)
    found = doctor_findings(env={"OPREG_PLUGINS": "demo"}, path=[tmp_path])
    assert the(found["torch"], "error", "no good").cure.endswith("--force-reinstall torch==2.13.0")
    assert [finding.level for finding in found["aborts"]] == ["info", "error"]
    the(found["exits"], "error", "SystemExit: bye")
    the(found["wrong"], "error", "must yield Findings")
    the(found["reads"], "error", "EOFError")
    assert the(found["noisy"], "warning").text == "[bold]odd \\udc80"
    assert "silent" not in found


def test_hangs_are_cut_short_and_waiting_for_a_probe_is_no_hang(tmp_path):
    hang = "import os, time; open(os.environ['PIDS'], 'a').write(f'{os.getpid()} '); time.sleep(600)"
    add_package(tmp_path, "torch", "raise ImportError", version="2.13.0")
    add_package(tmp_path, "sleeper", hang)
    checks = f"""
        def check_waits():
            from opreg_core.doctor import probes
            for _ in range(3):
                yield Finding("ok", probes.try_import("sleeper").failure)
        def check_hangs():
            import subprocess
            subprocess.run([sys.executable, "-c", {hang!r}])
        def check_last():
            yield Finding("ok", "reached")
    """
    add_checks(tmp_path, "demo", checks)
    env = {"OPREG_PLUGINS": "demo", "PIDS": tmp_path / "pids"}
    found = doctor_findings("--timeout", "4", env=env, path=[tmp_path])
    assert [finding.text[:23] for finding in found["waits"]] == ["hangs: no answer in 4 s"] * 3
    the(found["hangs"], "error", "hangs: no answer in 4 s")
    the(found["last"], "ok", "reached")
    pids = env["PIDS"].read_text().split()
    assert len(pids) == 2
    assert eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_doctor_leaves_nothing_behind(tmp_path, number):
    mark, scratch = tmp_path / "pid", tmp_path / "scratch"
    scratch.mkdir()
    add_plugin(tmp_path, "hangs", f"open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    with subprocess.Popen(
        [sys.executable, "-m", "opreg_core.cli", "doctor"],
        env=environment({"OPREG_PLUGINS": "hangs", "TMPDIR": scratch}, [tmp_path]),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as doctor:
        assert eventually(lambda: mark.exists() and mark.read_text())
        doctor.send_signal(number)
        assert b"Traceback" not in doctor.communicate(timeout=60)[1]
    assert doctor.returncode != 0
    assert not is_running(mark.read_text()) and not list(scratch.iterdir())


def test_text_report_of_an_aborting_torch_hides_secrets_and_keeps_commands_whole(tmp_path):
    add_package(tmp_path, "torch", "import os; print(os.environ['HF_TOKEN']); os.abort()", version="2.13.0")
    add_plugin(tmp_path, "leaky", "raise RuntimeError(dict(os.environ))")
    secrets = {"HF_TOKEN": "first-hush-value", "OPREG_API_KEY": "second-hush-value"}
    result = run_doctor(env={"OPREG_PLUGINS": "leaky", **secrets}, path=[tmp_path])
    assert result.returncode == 1 and not result.stderr
    assert "`import torch` crashes the process" in result.stdout and "[hidden]" in result.stdout
    assert not any(word in result.stdout for word in ("hush", *secrets))
    assert "export OPREG_DISABLE=leaky,$OPREG_DISABLE" in map(str.strip, result.stdout.splitlines())
    assert result.stdout.endswith("Not healthy: 2 errors.\n")


def test_variables(monkeypatch):
    from opreg_core.doctor.basics import check_variables

    for name in [name for name in os.environ if name.startswith("OPREG_")]:
        monkeypatch.delenv(name)
    assert levels(check_variables({"atb"}, set())) == {"ok"}
    monkeypatch.setenv("OPREG_DISABLED", "atb")
    monkeypatch.setenv("OPREG_PLUGINS", "ATB, catlas")
    monkeypatch.setenv("OPREG_PREFER", "zzz")
    found = list(check_variables({"atb", "catlass"}, {"portable"}))
    the(found, "warning", "OPREG_DISABLED is set, but opreg reads OPREG_DISABLE")
    assert the(found, "warning", "'catlas'").cure == "Run: export OPREG_PLUGINS=atb,catlass"
    assert the(found, "warning", "'zzz'").cure == "Run: unset OPREG_PREFER"
    assert not any("'zzz'" in finding.text for finding in check_variables({"atb"}, None))


@pytest.mark.parametrize("text", [b"[other]\n\xff\xfe = x", b"[opreg]\nno sign"])
def test_a_package_with_damaged_metadata_is_named(tmp_path, text):
    add_package(tmp_path, "torch", "raise ImportError")
    add_package(tmp_path, "damaged", entry_points=text)
    found = doctor_findings(env={"OPREG_PLUGINS": "none"}, path=[tmp_path])["Python"]
    assert the(found, "error", "entry_points.txt of damaged").cure.endswith("--no-deps damaged")
