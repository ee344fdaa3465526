"""The command group, and the commands that report."""

import json
import time

import pytest
import torch

from opreg_core import Backend, Command, Kernel, Limit, Meta, Op, Sample, TorchNeed
from opreg_core.cli import output
from opreg_core.cli.doc_text import paragraphs
from opreg_core.cli.group import BUILT_IN
from support.command import invoke, on_terminal, spawn
from support.plugins import install_fake, scale_plugin
from support.processes import run_python

MARKUP = "[bold]x[/nothing] :smile: \x1b[2J"
SHOWN = "[bold]x[/nothing] :smile: \\x1b[2J"
EAGER = ("--check", "schema,targets,run,writes,meta,providers")

COMMAND_PLUGIN = """
    from opreg_core import Command, hookimpl

    @hookimpl
    def opreg_commands():
        return [Command("echo", "echo_command:echo", help="Repeat it."), Command("list", "nowhere:list")]
"""
COMMAND = """
    import click
    print("imported")

    @click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
    @click.argument("words", nargs=-1, type=click.UNPROCESSED)
    def echo(words):
        print(*words)
"""
NOISY_PLUGIN = """
    import atexit, ctypes, os
    print("python")
    os.write(1, b"descriptor ")
    ctypes.CDLL(None).puts(b"native")
    atexit.register(print, "exit")
"""


def samples():
    yield Sample((torch.arange(3.0),), name=MARKUP)


@pytest.fixture
def demo(register, ns):
    """A plugin whose op `double` is right and whose op `bare` has no samples."""
    double = f"{ns}::double"
    register(
        Op(
            f"{double}(Tensor x) -> Tensor",
            doc=f"Double {MARKUP}\n\nMore on it.",
            samples=samples,
            limits=[Limit("x is short", lambda call: len(call.x) < 9, on=["Chip1*"])],
        ),
        Op(f"{ns}::bare(Tensor _0) -> ()", writes=["_0"], arg_names=["x"]),
        Op(f"{ns}::bare.late(Tensor(a!) x) -> ()", needs=TorchNeed("99", "warp drive")),
        Kernel(double, lambda x: x * 2, provider="portable"),
        Kernel(double, lambda x: x + x, provider="gpu", device="cuda", priority=3),
        Kernel(f"{ns}::bare", torch.zero_, provider="portable"),
        Kernel(f"{ns}::bare.late", torch.zero_, provider="modern"),
        Meta(double, torch.empty_like),
        Backend(ns, lambda graph, inputs: graph, doc="Does nothing."),
        name=ns,
    )
    return ns


def as_json(*arguments, status=0):
    return json.loads(invoke(*arguments, "--json", status=status).stdout)


def test_the_reports_import_no_torch_and_no_kernel():
    run_python("""
        import sys
        from opreg_core.cli import main

        for arguments in ["list"], ["plugins"], ["backends"], ["show", "basic_matmul"], ["-h"], ["verify", "-h"]:
            main(arguments, standalone_mode=False)
            assert "torch" not in sys.modules, arguments
    """)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_command_has_help_and_json(name):
    assert name in invoke("--help").stdout
    assert "--json" in invoke(name, "--help").stdout


def test_list(demo):
    lines = invoke("list", f"{demo}::*", "--full").stdout.splitlines()
    assert [line.split(None, 1) for line in lines] == [
        [f"{demo}::bare"],
        [f"{demo}::double", f"Double {SHOWN}"],
    ]
    assert (
        invoke("list", demo, "--full").stdout
        == invoke("list", "--plugin", demo.upper(), "--full").stdout
        == "\n".join([*lines, ""])
    )
    (bare,) = as_json("list", "ba?e")
    assert bare["overloads"] == [f"{demo}::bare", f"{demo}::bare.late"]
    assert as_json("list", "double")[0]["providers"] == ["gpu", "portable"]


def test_list_gives_each_op_one_line_of_80_columns():
    lines, ops = invoke("list").stdout.splitlines(), as_json("list")
    assert [line.split()[0] for line in lines] == [op["name"] for op in ops]
    assert max(map(len, lines)) <= 80
    assert f"{'catlass::basic_matmul':34}  Multiply two matrices." in lines
    assert f"{'catlass::matmul_gelu':34}  Multiply two matrices and apply GELU in..." in lines


def test_other_spellings_of_ops_and_plugins(demo, register):
    assert as_json("show", f"torch.ops.{demo}.bare.late")["name"] == f"{demo}::bare.late"
    assert as_json("list", "--plugin", "opreg-atb") == as_json("list", "atb")
    register(Kernel(f"{demo}::double", torch.neg, provider="guest"), name="guest")
    assert [op["op"] for op in as_json("verify", "--plugin", "guest", *EAGER, status=1)["ops"]] == [
        f"{demo}::double"
    ]


def test_plugins_and_backends(demo):
    (line,) = [line for line in invoke("plugins").stdout.splitlines() if line.startswith(demo)]
    assert line.split(None, 2) == [demo, "loaded", "3 ops, 4 kernels, 1 meta, 1 backend"]
    (info,) = [info for info in as_json("plugins") if info["name"] == demo]
    assert (info["state"], info["error"], info["declares"]["ops"]) == ("loaded", None, 3)
    assert {"name": demo, "plugin": demo, "doc": "Does nothing."} in as_json("backends")
    assert "Does nothing." in invoke("backends").stdout


def test_show(demo):
    text = invoke("show", "double").stdout
    for part in (
        SHOWN,
        "More on it.",
        "double(Tensor x) -> Tensor",
        "priority 3",
        "- x is short (on Chip1*)",
    ):
        assert part in text
    text = invoke("show", f"{demo}::bare").stdout
    assert "It writes to x." in text and "It needs torch 99" in text and f"for {demo}::bare\n" in text
    assert len(as_json("show", "bare")["schemas"]) == 2
    assert [one["writes"] for one in as_json("show", "bare.default")["overloads"]] == [["_0"]]
    assert "warp drive" in as_json("show", "bare.late")["unavailable"]


def test_a_bare_name_that_two_namespaces_have(demo, register):
    register(Op(f"{demo}b::double(Tensor x) -> Tensor"))
    assert f"matches 2: {demo}::double, {demo}b::double" in invoke("show", "double", status=1).stderr


def test_explain(demo):
    text = invoke("explain", "double").stdout
    assert "on cpu: portable will run" in text and "gpu will not\n  it runs on cuda only" in text
    assert as_json("explain", "double", "--device", "cuda:1")["provider"] == "gpu"
    assert "warp drive" in invoke("explain", "bare.late", status=1).stdout
    on_npu = as_json("explain", "_npu_group_topk", "--device", "npu")
    assert (
        on_npu["provider"] == "portable" and "torch_npu is not installed" in on_npu["rejected"][0]["reason"]
    )


def test_verify_tells_passed_from_unchecked(demo):
    text = invoke("verify", demo, *EAGER).stdout
    assert f"passed  {demo}::double  1 sample\n" in text
    assert f"Unchecked: it declares no samples\n  {demo}::bare\n" in text
    assert text.endswith("OK: 3 overloads on cpu: 1 passed, 1 unchecked, 1 unavailable\n")
    assert (
        "passed run (portable), writes (portable), meta (portable) on sample"
        in invoke("verify", demo, "-v", *EAGER).stdout
    )
    assert as_json("verify", demo, "--fail-unchecked", *EAGER, status=1)["ok"] is False


def test_verify_reports_faults_and_shows_tracebacks_on_request(demo, register):
    name = f"{demo}::double"
    register(
        Kernel(name, lambda x: x * 3, provider="wrong"), Kernel(name, lambda x: x.nothing, provider="broken")
    )
    text = invoke("verify", name, *EAGER, status=1).stdout
    assert "failed providers (wrong) on sample '[bold]x" in text and "at [2], 6 against 4" in text
    assert "AttributeError" in text and "Traceback" not in text
    assert "Traceback" in invoke("verify", name, "-v", *EAGER, status=1).stdout
    (op,) = as_json("verify", name, *EAGER, status=1)["ops"]
    assert [one["variant"] for one in op["checks"] if one["status"] == "failed"] == ["broken", "wrong"]


def test_what_a_kernel_prints_stays_out_of_the_json(demo, register):
    register(Kernel(f"{demo}::double", lambda x: print("noise") or x * 2, provider="noisy"))
    result = invoke("verify", "double", "--json", *EAGER)
    assert json.loads(result.stdout)["ok"] and "noise" in result.stderr


def test_verify_names_a_provider_that_never_ran(demo, register):
    register(Kernel(f"{demo}::double", torch.zeros_like, provider="shy", supports=lambda x: False))
    assert invoke("verify", "double", *EAGER).stdout.endswith("1 passed; never ran: shy\n")


def test_bench_times_each_provider_itself(demo, register, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds):
        def kernel(x):
            now[0] += seconds
            return x * 2

        return kernel

    name = f"{demo}::timed"
    kernels = Kernel(name, taking(0.002), provider="quick"), Kernel(name, taking(0.006), provider="slow")
    register(Op(f"{name}(Tensor x) -> Tensor", samples=samples), *kernels)
    assert {one["provider"]: one["seconds"] for one in as_json("bench", name)} == pytest.approx(
        {"quick": 0.002, "slow": 0.006}
    )
    assert f"{SHOWN}  2.00 ms  6.00 ms (3.0x)" in invoke("bench", name).stdout
    register(Kernel(name, lambda x: 1 / 0, provider="broken"))
    text = invoke("bench", name, status=1).stdout
    assert "broken failed: ZeroDivisionError" in text and "2.00 ms" in text
    assert "skipped: it declares no samples" in invoke("bench", "bare", status=1).stdout


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["list", "doub"], "Try '*doub*'."),
        (["list", "catlas::*"], "Did you mean catlass::*?"),
        (["list", "--plugin", "atbb"], "Did you mean atb?"),
        (["list", "double", "--plugin", "atb"], "No op of plugin 'atb' matches"),
        (["list", "Doub"], "Try '*doub*'."),
        (["verify", "--plugin", "sim"], "No op of plugin 'sim' matches"),
        (["show", "duoble"], "Did you mean double?"),
        (["show", "double.out"], "No op matches 'double.out'"),
        (["show", "[red]"], "No op matches '[red]'"),
        (["show", ""], "No op matches ''"),
        (["explain", "double", "--device", "cpuu"], "Did you mean cpu?"),
        (["verify", "double", "--device", "npu"], "Cannot use the device 'npu'"),
        (["verify", "--check", "everything"], "No check is named"),
        (["bench", "double", "--device", "xpu:7"], "Cannot use the device 'xpu:7'"),
    ],
)
def test_a_mistake_gets_a_message(demo, arguments, text):
    result = invoke(*arguments, status=1)
    assert result.stdout == "" and result.stderr.startswith("Error: ") and text in result.stderr
    assert text in as_json(*arguments, status=1)["error"]


@pytest.mark.parametrize("arguments", [["show"], ["lst"], ["list", "--nope"], ["doctor", "--timeout", "0"]])
def test_a_usage_error_is_json_too(arguments):
    assert as_json(*arguments, status=2)["error"] in invoke(*arguments, status=2).stderr


def test_a_full_disk_gets_a_message(monkeypatch):
    def full(*rows, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(output, "table", full)
    monkeypatch.setattr(output, "print_json", full)
    for options in ([], ["--json"]):
        assert "No space left on device" in invoke("plugins", *options, status=1).stderr


def test_what_a_plugin_prints_by_any_route_stays_out_of_the_json(tmp_path):
    install_fake(tmp_path, "noisy", NOISY_PLUGIN)
    result = spawn("show", "nothing", "--json", status=1, path=[tmp_path], env={"OPREG_PLUGINS": "noisy"})
    assert list(json.loads(result.stdout)) == ["error"]
    assert {"python", "descriptor", "native", "exit"} <= set(result.stderr.split())


def test_a_secret_in_a_kernels_error_is_hidden(demo, register, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "open-sesame")
    register(Kernel(f"{demo}::double", lambda x: int("open-sesame"), provider="leaky"))
    text = invoke("verify", "double", "-v", *EAGER, status=1).output
    assert "[hidden]" in text and "sesame" not in text


def test_an_unknown_command_and_a_bad_one(register):
    assert "Did you mean list?" in invoke("lst", status=2).stderr
    register(Command("lost", "nowhere:command"), Command("plain", print))
    assert "No module named 'nowhere'" in invoke("lost", status=1).stderr
    assert "is no click command" in invoke("plain", status=1).stderr
    with pytest.raises(RuntimeError, match="nowhere"):
        invoke("--traceback", "lost")


def test_a_plugins_command_is_imported_only_to_run_and_gets_its_arguments_whole(tmp_path):
    install_fake(tmp_path, "echo", COMMAND_PLUGIN, files={"echo_command.py": COMMAND})
    help_text = spawn("--help", path=[tmp_path]).stdout
    assert "Repeat it." in help_text and "imported" not in help_text
    assert spawn("echo", "-x", "a", "--", "--json", path=[tmp_path]).stdout == "imported\n-x a -- --json\n"
    assert "basic_matmul" in spawn("list", path=[tmp_path]).stdout
    assert "echo (disabled)" in spawn("echo", status=2, path=[tmp_path], env={"OPREG_DISABLE": "echo"}).stderr


def test_a_failed_plugin_is_never_passed_over(tmp_path):
    install_fake(tmp_path, "bad", f"raise ImportError({MARKUP!r} + ' open-sesame')")
    install_fake(tmp_path, "good", scale_plugin("good"))
    options = {"path": [tmp_path], "env": {"OPREG_PLUGINS": "good bad", "MY_TOKEN": "open-sesame"}}
    assert f"ImportError: {SHOWN} [hidden]" in spawn("plugins", status=1, **options).stdout
    listing = spawn("list", **options)
    assert listing.stdout == "good::scale  Multiply.\n" and "Warning: plugin 'bad'" in listing.stderr
    assert "[hidden]" in spawn("show", "bad::scale", status=1, **options).stderr
    verified = spawn("verify", "--check", "schema", status=1, **options)
    assert "sesame" not in verified.stdout + verified.stderr
    assert verified.stdout.endswith("FAILED: 1 overload on cpu: 1 unchecked; 1 plugin failed to load\n")


def test_a_broken_torch_gets_a_message(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch.so is missing')")
    for command in ("verify", "explain", "bench"):
        text = spawn(command, "basic_matmul", status=1, path=[tmp_path]).stderr
        assert "libtorch.so is missing" in text and "opreg doctor" in text


def test_a_terminal_gets_80_columns_and_whole_words(tmp_path):
    install_fake(tmp_path, "odd", scale_plugin("odd").replace('"Multiply."', repr(f"{MARKUP} µ " * 9)))
    for arguments in (["list"], ["plugins"], ["show", "npu_ring_mla"], ["show", "odd::scale"]):
        text = on_terminal(*arguments, path=[tmp_path])
        assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text
        assert text.split() == spawn(*arguments, path=[tmp_path]).stdout.split()
    assert "\\xb5" in spawn("show", "odd::scale", path=[tmp_path], env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_terminal_gets_a_progress_bar():
    text = on_terminal("verify", "*::_npu_reshape*", "--check", "writes")
    assert "1/2" in text and text.rstrip().endswith("2 passed")


def test_docs_lose_only_the_line_breaks_that_their_source_needed():
    doc = """A summary that
        goes on.

        y = a * x
        z = y + b

        x, y: two tensors
            of one shape.
        Traps:
        - One that
          wraps.
        """
    assert paragraphs(doc) == [
        ["A summary that goes on."],
        ["y = a * x", "z = y + b"],
        ["x, y: two tensors of one shape.", "Traps:", "- One that wraps."],
    ]
