"""Plugins that the doctor must report without going down with them."""

from support.command import spawn
from support.doctor import add_package, doctor_findings, the, write


def add_plugin(site, name, code, **options):
    return add_package(site, name, code, entry_points=f"[opreg]\n{name} = {name}", **options)


def test_plugins_for_another_torch(tmp_path):
    imported = tmp_path / "imported"
    native = add_plugin(tmp_path, "native", f"open({str(imported)!r}, 'w')", requires=["torch==2.1.0"])
    write(native / "libnative.so")
    hook = "from opreg_core import hookimpl\n@hookimpl\ndef opreg_ops(): return []"
    add_plugin(tmp_path, "pure", hook, requires=["torch<2.2"])
    add_package(tmp_path, "torch", "raise ImportError", version="2.13.0")
    found = doctor_findings(path=[tmp_path], env={"OPREG_PLUGINS": "native pure"})["Plugins"]
    refused = the(found, "error", "requires torch==2.1.0, and this is torch 2.13.0")
    assert refused.cure.startswith("Install a build of native") and not imported.exists()
    the(found, "ok", "pure (pure 1.0) loads")
    the(found, "warning", "requires torch<2.2, and this is torch 2.13.0")


def test_any_exception_from_an_import_fails_only_its_plugin(tmp_path):
    add_plugin(tmp_path, "cancelled", "import asyncio\nraise asyncio.CancelledError")
    add_plugin(tmp_path, "mute", "class Mute(Exception):\n    def __str__(self): return self.x\nraise Mute")
    add_package(tmp_path, "torch", "raise ImportError")
    options = {"path": [tmp_path], "env": {"OPREG_PLUGINS": "cancelled mute"}}
    found, listed = doctor_findings(**options)["Plugins"], spawn("plugins", status=1, **options).stdout
    for error in ("CancelledError", "Mute"):
        assert the(found, "error", error).cure.startswith("Update or reinstall") and error in listed
    assert "Commands" in spawn("--help", **options).stdout
