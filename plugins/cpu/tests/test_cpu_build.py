"""Building, caching and stepping aside. A script stands in for the compiler, and copies the real library."""

import os
import platform
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from opreg_cpu import cache, compiling, library
from support.doctor import the
from support.processes import environment, run_python

REPORT = "from opreg_cpu.library import obstacle; print(obstacle())"


@pytest.fixture(scope="module")
def real_library():
    with cache.built_library() as path:
        return path.resolve()


@pytest.fixture
def folder(tmp_path, monkeypatch, real_library):
    """An empty cache. The compiler logs each run, and stops halfway while a file named `hold` exists."""
    script = tmp_path / "my cc"
    script.write_text(
        f"""#!/bin/sh
        while [ "$1" != -o ]; do shift; done
        head -c 5000 '{real_library}' > "$2"
        echo run >> '{tmp_path}/log'
        while [ -e '{tmp_path}/hold' ]; do sleep 0.05; done
        cat '{real_library}' > "$2"
        """
    )
    script.chmod(0o755)
    monkeypatch.setenv("CC", f"'{script}' -g")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "new" / "cache"))
    monkeypatch.setattr(library, "_attempt", library._attempt.__wrapped__)
    return tmp_path / "new" / "cache"


def builds(folder):
    log = folder.parents[1] / "log"
    return len(log.read_text().split()) if log.exists() else 0


def test_it_builds_once_and_then_needs_no_compiler(folder, tmp_path):
    umask = os.umask(0)
    try:
        assert library.obstacle() is None
    finally:
        os.umask(umask)
    (tmp_path / "my cc").unlink()
    assert str(folder) in the(library.check(), "ok").text
    assert builds(folder) == 1 and stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_other_sources_or_flags_get_another_library(folder, tmp_path, monkeypatch):
    first = compiling.fingerprint(compiling.command())
    assert compiling.fingerprint([*compiling.command(), "-mavx2"]) != first
    for path in compiling.SOURCES.iterdir():
        (tmp_path / path.name).write_text(path.read_text() + "\n" * (path.name == "views.h"))
    monkeypatch.setattr(compiling, "SOURCES", tmp_path)
    assert compiling.fingerprint(compiling.command()) != first


def test_fast_math_in_cc_is_undone(monkeypatch):
    monkeypatch.setenv("CC", f"{os.environ.get('CC') or 'cc'} -ffast-math")
    macros = subprocess.check_output([*compiling.command(), "-dM", "-E", "-xc", os.devnull], text=True)
    assert "__FAST_MATH__" not in macros and "__FINITE_MATH_ONLY__ 0" in macros


def test_processes_and_threads_that_start_together_share_one_build(folder):
    with ThreadPoolExecutor(6) as pool:
        processes = [pool.submit(run_python, REPORT) for _ in range(3)]
        threads = [pool.submit(library.obstacle) for _ in range(3)]
    assert [one.result().stdout for one in processes] == ["None\n"] * 3
    assert [one.result() for one in threads] == [None] * 3 and builds(folder) == 1


def test_a_process_that_is_killed_while_building_leaves_no_library(folder, tmp_path):
    (tmp_path / "hold").touch()
    try:
        with subprocess.Popen([sys.executable, "-c", REPORT], env=environment()) as process:
            while not builds(folder) and process.poll() is None:
                time.sleep(0.02)
            process.kill()
    finally:
        (tmp_path / "hold").unlink()
    assert process.returncode == -signal.SIGKILL and not list(folder.glob("*.so"))
    assert library.obstacle() is None and builds(folder) == 2


@pytest.mark.parametrize("fault", ["cut short", "empty", "open to others", "a link"])
def test_an_unsound_library_is_built_again(folder, real_library, fault):
    with cache.built_library() as path:
        path = path.resolve()
    if fault == "a link":
        path.unlink()
        path.symlink_to(real_library)
    elif fault == "open to others":
        path.chmod(0o666)
    else:
        os.truncate(path, 5000 * (fault == "cut short"))
    path.with_suffix(".partial").write_text("left by a process that was killed")
    assert library.obstacle() is None and builds(folder) == 2
    assert sorted(one.name for one in folder.iterdir()) == [path.name, "lock"]


def assert_steps_aside(words, level="warning"):
    assert words in library.obstacle()
    assert bool(the(library.check(), level, words).cure) == (level == "warning")


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770, 0o702])
def test_it_never_loads_from_a_folder_that_others_can_write_to(folder, mode):
    assert library.obstacle() is None
    folder.chmod(mode)
    assert_steps_aside(f"others can write to its cache {folder}")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_nor_from_another_users(folder):
    assert library.obstacle() is None
    os.chown(folder, 12345, 12345)
    assert_steps_aside("others can write")


def test_a_folder_that_is_swapped_after_the_check_is_not_used(folder):
    with cache.built_library() as path:
        folder.rename(moved := folder.with_name("moved"))
        folder.mkdir()
        assert path.resolve().parent == moved


def test_a_cache_that_cannot_be_made(folder):
    folder.parent.write_text("a file")
    assert_steps_aside(f"its cache {folder} cannot be used (Not a directory)")


@pytest.mark.parametrize(
    ("compiler", "words"),
    [
        ("no-such-compiler", "no-such-compiler cannot be run (No such file"),
        ("sh -c 'echo a.c: error: too old >&2; exit 1'", "(a.c: error: too old)"),
        ("true", "exit status 0, and no library"),
        ("'unclosed", "CC is no command"),
        ("sh -c 'while [ \"$1\" != -o ]; do shift; done; echo junk > $2'", "cannot be loaded"),
    ],
)
def test_a_compiler_that_does_not_work(folder, monkeypatch, compiler, words):
    monkeypatch.setenv("CC", compiler)
    assert_steps_aside(words)


def test_an_unknown_cpu(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert_steps_aside("not linux on riscv64", "info")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(compiling, "CPU_INFO", tmp_path / "cpuinfo")
    compiling.CPU_INFO.write_text("processor\t: 0\nflags\t\t: sse2 avx f16c\n")
    assert_steps_aside("this CPU lacks avx2, fma", "info")
    assert not folder.exists()


def test_where_the_cache_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for own, shared, expected in [
        ("", "", ".cache/opreg/cpu"),
        (" ", f"{tmp_path}/x", "x/opreg/cpu"),
        ("~/a b", "/x", "a b"),
    ]:
        monkeypatch.setenv(cache.VARIABLE, own)
        monkeypatch.setenv("XDG_CACHE_HOME", shared)
        assert cache.folder() == tmp_path / expected


def test_import_builds_nothing_and_results_stay_right_without_a_compiler_or_other_plugins(folder):
    code = f"""
        import os, sys, warnings
        warnings.filterwarnings("error", module="opreg")
        import opreg, torch
        op = torch.ops.catlass.basic_matmul
        assert not os.path.exists({str(folder)!r}) and "opreg_cpu.library" not in sys.modules
        print(op(torch.ones(1, 3), torch.ones(3, 2), torch.float32, False, False, False, False).tolist())
        print(opreg.explain("catlass::basic_matmul"))
    """
    result = run_python(
        code, env={"CC": "no-such-compiler", "OPREG_PLUGINS": "cpu catlass", "OPREG_STRICT": "1"}
    )
    assert result.stdout.startswith("[[3.0, 3.0]]\ncatlass::basic_matmul on cpu: portable will run")
    assert (
        "not cpu: the C compiler no-such-compiler cannot be run" in result.stdout
        and "opreg" not in result.stderr
    )
