"""Runs Python in a fresh process, for what cannot be undone in this one."""

import os
import subprocess
import sys
import textwrap


def environment(env=None, path=()):
    """This process's environment without opreg's own settings, but for the tests' cache.

    None in `env` unsets a variable.
    """
    kept = (name for name in os.environ if not name.startswith("OPREG_") or name == "OPREG_CPU_CACHE")
    merged = {name: os.environ[name] for name in kept}
    merged |= env or {}
    merged["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [*path, merged.get("PYTHONPATH")])))
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(command, *, env=None, path=(), cwd=None, check=True, timeout=600):
    result = subprocess.run(
        [str(part) for part in command],
        env=environment(env, path),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check:
        assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def run_python(code, *args, **options):
    """Run source text, which may be indented. By default it must exit with 0."""
    return run([sys.executable, "-c", textwrap.dedent(code), *args], **options)
