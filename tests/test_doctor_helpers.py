"""The parts of the doctor that plugins' checks build on."""

import codecs
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opreg_core.doctor import probes, system
from opreg_core.doctor.processes import session
from opreg_core.doctor.redaction import redact
from support.doctor import FAKE_TORCH, add_package, write


@pytest.mark.parametrize(
    "text",
    [
        "MY_TOKEN=hush",
        "{'db_password': 'hush and more hush', 'a': 1}",
        '{"apiKey":"hush"}',
        "AWS_SECRET_ACCESS_KEY = hush",
        "Authorization: Bearer hush",
        "Authorization: Basic hush",
        "https://user:hu@shhush@example.org/simple",
        "GET /x?access_token=hush&y=1",
        "ValueError: x=1 --api-key=hush",
        "hf_hushhushhushhushhushhush",
        "-----BEGIN RSA PRIVATE KEY-----\nhush\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_what_looks_secret_is_hidden(text):
    assert "hush" not in redact(text) and "[hidden]" in redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'x' <- TokenError: EOF; dispatch key: CPU",
        "undefined symbol: _ZN3atb9Operation5TokenE",
        "TOKENIZERS_PARALLELISM=true max_tokens=1 PWD=/home/me",
        "source /usr/local/Ascend/nnal/atb/set_env.sh --cxx_abi=1",
    ],
)
def test_ordinary_text_is_kept(text, monkeypatch):
    monkeypatch.setenv("USE_TOKEN", "true")
    monkeypatch.setenv("HAS_SECRET", "1")
    assert redact(text) == text


@given(secret=st.text("abcXYZ019/+=\\'% \n", min_size=1, max_size=20).map(lambda middle: f"hush{middle}hush"))
def test_a_secret_variables_value_is_hidden_in_every_spelling(secret):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOME_PASSWORD", secret)
        assert "hush" not in redact(f"a {secret} b {secret!r} c {secret.lower()} d")


def test_terminal_codes_are_dropped():
    assert redact("\x1b[31mred\x1b]0;title\a\r\x00\n") == "red\n"


INFO = "package_name=工具包\ninnerversion=V1\nversion=8.3.RC1\n"


@pytest.mark.parametrize(
    "data",
    [
        *(INFO.encode(encoding) for encoding in ("utf-8", "gbk", "utf-16", "utf-32", "utf-16-le")),
        codecs.BOM_UTF8 + b"version=8.3.RC1",
        codecs.BOM_UTF16_BE + INFO.encode("utf-16-be"),
        INFO.replace("\n", "\r\n").encode(),
        INFO.replace("\n", "\r").encode(),
        '# version=1\nversion=\n\t Version = "8.3.RC1"\u00a0 # now\n'.encode(),
    ],
)
def test_settings_are_read_however_they_were_saved(tmp_path, data):
    assert system.read_setting(write(tmp_path / "info", data), "version") == "8.3.RC1"


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    (tmp_path / "dangling").symlink_to("gone")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    write(tmp_path / "binary", bytes(range(256)))
    for name in ("dangling", "loop", "pipe", "binary", "absent", ".", "x" * 5000):
        assert system.read_setting(tmp_path / name, "version") is None
    assert system.obstacle(tmp_path / "binary") is None
    assert system.obstacle(tmp_path / "absent") == "does not exist"
    assert system.obstacle(tmp_path / "dangling") == "is a link to gone, which does not exist"
    assert f"behind {tmp_path / 'dangling'}, a link" in system.obstacle(tmp_path / "dangling/lib")
    monkeypatch.setattr(os, "access", lambda *args: False)
    assert system.obstacle(tmp_path / "binary") == "cannot be read by this user"


@pytest.mark.skipif(sys.platform != "linux", reason="asks the Linux loader")
def test_libraries_are_found_on_the_path_and_in_the_systems_folders(tmp_path, monkeypatch):
    write(tmp_path / "libmadeup.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{tmp_path}:")
    assert system.has_library("libmadeup.so") and system.has_library("libm.so.6")
    assert not system.has_library("libabsent.so")


def test_only_the_end_of_a_flood_is_kept():
    outcome = probes.run_program(sys.executable, "-c", "for n in range(10**5): print(n)\nexit(2)")
    assert outcome.failure == "exits with status 2. It printed:\n" + "\n".join(map(str, range(99994, 10**5)))
    assert "No such file" in probes.run_program("/no/such/program").failure


def test_an_extension_that_fails_gets_the_line_for_its_cause(tmp_path, monkeypatch):
    add_package(tmp_path, "torch", FAKE_TORCH, version="2.13.0+cu130")
    needs = ["torch==2.9.0.*", "pytest", "lacking>1", "absent; extra == 'docs'"]
    add_package(tmp_path, "stale", "raise ImportError('undefined symbol: _ZN3c10')", requires=needs)
    add_package(tmp_path, "rival", "raise RuntimeError('Two accelerators cannot be used')")
    add_package(tmp_path, "odd", "raise ValueError('odd')")
    add_package(tmp_path, "fine")
    monkeypatch.syspath_prepend(tmp_path)
    with session():
        assert probes.import_failure("stale", "").cure.endswith(" install 'lacking>1'")
        assert probes.import_failure("rival", "").cure.endswith(" torch==2.13.0+cpu")
        assert probes.import_failure("odd", "last resort").cure == "last resort"
        assert probes.import_failure("fine", "") is None


def test_a_library_that_lacks_ops_is_named_with_its_version():
    ops = {"served": ["a::f"], "missing": [f"a::g{n}" for n in range(7)], "different": ["a::h"]}
    loads, old, different = probes.vendor_findings(probes.Outcome([ops], None, ""), "lib 1.2", "Upgrade.")
    assert loads.text == "lib 1.2 loads, and serves 1 of 9 overloads."
    assert old.text.startswith("lib 1.2 is too old for a::g0,") and "and 2 more" in old.text
    assert "a::h" in different.text and old.level == different.level == "warning"
