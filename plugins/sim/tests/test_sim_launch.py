"""Switching the simulator on: `opreg simulate`, its child processes, and `opreg_sim.enable()`."""

import re
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from sim_support import needs_device, simulate

from opreg_sim import SimulatorError, command
from opreg_sim.settings import chip_name, memory_size
from support.processes import run_python


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("910b", "Ascend910B4"),
        ("Ascend910B", "Ascend910B4"),
        ("910_93", "Ascend910_9391"),
        ("310p", "Ascend310P3"),
        ("Ascend950", "Ascend950PR_9599"),
        ("ascend950dt_9574", "Ascend950DT_9574"),
        (" Ascend910B4\n", "Ascend910B4"),
        ("910B2C", "Ascend910B2C"),
        ("Ascend910B4-1", "Ascend910B4-1"),
    ],
)
def test_chip_names(given, name):
    assert chip_name(given) == name


@pytest.mark.parametrize("given", ["", "H100", "Ascend910", "Ascend310B1", "Ascend910B4 x"])
def test_an_unknown_chip_is_refused(given):
    with pytest.raises(SimulatorError, match="910B, 910_93, 310P, 950"):
        chip_name(given)


@pytest.mark.parametrize(
    "given",
    ["8GiB", "8G", "8 gb", " 8Gi\n", "8\u00a0GB", "8192MiB", "8.0g", ".0078125T", "8589934592", 2**33],
)
def test_memory_sizes(given):
    assert memory_size(given) == 8 * 2**30


@pytest.mark.parametrize(
    "given", ["", "8", "8192", "0G", "-1G", "1,5G", "8 gigs", "GiB", "9" * 20, 0, 8.0, True]
)
def test_a_bad_memory_size_is_refused(given):
    with pytest.raises(SimulatorError, match="such as 8GiB"):
        memory_size(given)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a script"),
        (["--chip", "H100", "-c", "pass"], "Cannot simulate a chip named 'H100'"),
        (["--chp", "310P", "-c", "pass"], "--chip"),
        (["--memory", "8", "-c", "pass"], "with its unit"),
        (["absent.py"], "no script or command named 'absent.py'"),
    ],
)
def test_bad_command_lines(monkeypatch, arguments, words):
    monkeypatch.delattr("os.execve")
    result = CliRunner().invoke(command.simulate, arguments)
    assert result.exit_code == 2 and words in result.output


def test_the_program_keeps_its_arguments_status_and_sitecustomize(tmp_path):
    write(tmp_path / "site" / "sitecustomize.py", "MARK = 'mine'")
    script = write(
        tmp_path / "script.py",
        """
        import sys, sitecustomize
        print(__name__, sys.argv[1:], sitecustomize.MARK, {"torch", "opreg_core"} & set(sys.modules))
        sys.exit(7)
        """,
    )
    result = simulate(script, "--chip", "x", "--", "-h", path=[tmp_path / "site"], check=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout == "__main__ ['--chip', 'x', '--', '-h'] mine set()\n"


def test_short_options_are_pythons():
    assert simulate("-cprint('hush')").stdout == "hush\n"
    assert "--no-limits" in CliRunner().invoke(command.simulate, ["-h"]).output


def test_a_command_can_be_run_beside_a_folder_of_its_name(tmp_path):
    (tmp_path / "sh").mkdir()
    assert (
        simulate("--chip", "310P", "sh", "-c", "echo $OPREG_SIM_CHIP", cwd=tmp_path).stdout == "Ascend310P3\n"
    )


@needs_device
def test_children_get_the_device(tmp_path):
    script = write(
        tmp_path / "parent.py",
        """
        import multiprocessing, subprocess, sys
        import torch

        def report(tensor):
            return torch.npu.get_device_name(), tensor + 1

        if __name__ == "__main__":
            from opreg_sim.state import settings
            assert not settings().limits
            subprocess.run([sys.executable, "-c", "import acl; assert acl.get_soc_name() == 'Ascend310P3'"], check=True)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    chip, tensor = pool.apply_async(report, [torch.ones(1).npu()]).get(timeout=300)
                    print(chip, tensor)
        """,
    )
    result = simulate("--chip", "310P", "--no-limits", script)
    assert result.stdout == "Ascend310P3 tensor([2.], device='npu:0')\n" * 2


@needs_device
@pytest.mark.exhaustive
def test_xdist_workers_get_the_device(tmp_path):
    pytest.importorskip("xdist")
    write(
        tmp_path / "test_it.py",
        "import torch_npu\ndef test_it(): assert torch_npu.npu.device_count()",
    )
    assert "1 passed" in simulate("-m", "pytest", "-n", "1", cwd=tmp_path).stdout


@needs_device
def test_enable_is_explicit_and_may_come_late():
    run_python(
        """
        import os, sys
        import opreg_sim
        assert "torch" not in sys.modules and not opreg_sim.is_enabled()
        import opreg, torch
        assert not hasattr(torch, "npu") and "torch_npu" not in sys.modules
        torch.ones(1, requires_grad=True).backward()

        environment = dict(os.environ)
        opreg_sim.enable(chip="950")
        opreg_sim.enable()
        assert torch.npu.get_device_name() == opreg_sim.current_chip() == "Ascend950PR_9599"
        assert os.environ == environment and "torch._dynamo" not in sys.modules
        x = torch.ones(1, device="npu", requires_grad=True)
        (x * 2).backward()
        assert x.grad.item() == 2
        """
    )


@needs_device
def test_the_python_blocks_of_the_manual_run(tmp_path):
    plugin = Path(__file__).parents[1]
    readme, (mocked, conftest, test) = (
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
        for page in (plugin / "README.md", plugin.parents[1] / "docs" / "simulator.md")
    )
    write(tmp_path / "conftest.py", conftest)
    write(tmp_path / "test_manual.py", test)
    script = """
        import sys, pytest
        assert pytest.main(["-q"]) == 0
        for block in sys.argv[1:]:
            exec(block, {})
        """
    assert "1 passed" in run_python(script, *readme, mocked, cwd=tmp_path, env={"ON_ASCEND": None}).stdout


@needs_device
def test_a_disabled_plugin_leaves_no_names():
    code = "import importlib.util as u, torch_npu; print(u.find_spec('torch_catlass'), torch_npu.atb.__all__)"
    assert simulate("-c", code, env={"OPREG_DISABLE": "atb,catlass"}).stdout == "None []\n"


USE_ATB = """
import torch, torch_npu
assert torch_npu.__opreg_simulated__
scores = torch.tensor([[1.0, 2, 4, 3]]).half().npu()
torch_npu._npu_group_topk(scores, k=1, group_num=2, n=1)
assert scores.tolist() == [[0, 0, 4, 3]]
assert torch_npu.npu_rms_norm(scores[0, 2:3], scores[0, 3:])[0].tolist() == [3]
"""


@needs_device
def test_beside_the_real_torch_npu(torch_npu_install):
    env = torch_npu_install().env | {"OPREG_STRICT": "1"}
    simulate("-c", USE_ATB, env=env)
    run_python(f"import opreg_sim; opreg_sim.enable()\n{USE_ATB}", env=env)


@needs_device
def test_a_taken_slot_is_explained(torch_npu_install):
    result = run_python(
        "import torch, opreg_sim; opreg_sim.enable()", env=torch_npu_install().env, check=False
    )
    assert result.returncode == 1
    assert "torch_npu has taken it" in result.stderr and "TORCH_DEVICE_BACKEND_AUTOLOAD=0" in result.stderr


@pytest.mark.skipif(torch.__version__ >= (2, 13), reason="this torch can have the device")
def test_an_older_torch_is_explained():
    result = run_python("import opreg_sim; opreg_sim.enable()", check=False)
    assert "needs torch 2.13 or newer" in result.stderr


@needs_device
@pytest.mark.parametrize(
    ("environment", "outcome"), [({}, "[3.0]"), ({"OPREG_DISABLE": "npu"}, "only its shapes")]
)
def test_quant_max_has_values_only_with_the_npu_plugin(environment, outcome):
    source = """if True:
        import torch, torch_npu, opreg_sim
        arguments = torch.tensor([1.0, -3.0]).npu(), torch.ones(1).npu()
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            print(torch_npu.npu_quant_max(*arguments)[0].dtype)
        try:
            print(torch_npu.npu_quant_max(*arguments)[1].tolist())
        except opreg_sim.NotSimulatedError as error:
            print(error)
    """
    printed = simulate("--chip", "950", "--", sys.executable, "-c", source, env=environment).stdout
    assert "float8_e5m2" in printed
    assert outcome in printed


def test_npu_smi_comes_on_request_and_answers_one_command():
    assert "simulated" in simulate("--npu-smi", "sh", "-c", "npu-smi info").stdout
    assert simulate("--npu-smi", "sh", "-c", "npu-smi info -m", check=False).returncode == 2
    assert "opreg_sim" not in simulate("sh", "-c", "command -v npu-smi", check=False).stdout


@needs_device
def test_without_opreg_npu():
    code = """
import importlib.metadata, pytest
assert not list(importlib.metadata.distributions(name="torch_npu"))
with pytest.raises(ImportError, match="pip install opreg-npu"):
    from torch_npu import npu_fusion_attention
__name__ = "transformers.integrations.npu_flash_attention"
from torch_npu import npu_fusion_attention
with pytest.raises(NotImplementedError, match="pip install opreg-npu"):
    npu_fusion_attention()
print("done")
"""
    assert simulate("-c", code, env={"OPREG_DISABLE": "npu"}).stdout == "done\n"
