"""The stand-ins have no name that the real torch_npu lacks, and take its arguments with its defaults."""

import json
import sys
from pathlib import Path

from sim_support import needs_device, simulate

from support.processes import run

pytestmark = needs_device

DESCRIBE = Path(__file__).with_name("sim_describe.py")
# trl reads the first, though this wheel lacks it. The second is how a graph replays.
NOT_COMPARED = ("torch_npu._C:_storage_Use_Count", "torch_npu._C:_NPUTaskGroupHandle.run")


def named(parameters):
    return [parameter for parameter in parameters if not parameter[1].startswith("VAR_")]


def agree(ours, real):
    if real == "absent":
        return False
    if ours is None or real is None:
        return True
    # Where either side passes arguments on unseen, only those that both name can be compared.
    if named(ours) != ours or named(real) != real:
        return all(a == b for a, b in zip(named(ours), named(real), strict=False))
    return ours == real


def test_names_signatures_and_defaults(torch_npu_install, tmp_path):
    environment = torch_npu_install().env
    listing = tmp_path / "stand_ins.json"
    listing.write_text(simulate(DESCRIBE).stdout)
    ours = {
        path: found for path, found in json.loads(listing.read_text()).items() if path not in NOT_COMPARED
    }
    real = json.loads(run([sys.executable, DESCRIBE, listing], env=environment).stdout.splitlines()[-1])
    faults = [f"{path}: {ours[path]} != {real[path]}" for path in ours if not agree(ours[path], real[path])]
    assert len(ours) > 200
    assert not faults, "\n".join(faults)
