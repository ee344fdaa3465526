"""Our schemas are the wheel's."""

import json

import torch

from opreg_npu.plugin import opreg_families
from support.processes import run_python


def test_every_schema_is_the_wheels(torch_npu_install):
    listing = """
        import json, torch, torch_npu
        print(json.dumps([str(one) for one in torch._C._jit_get_all_schemas() if one.name.startswith("npu::")]))
    """
    theirs = json.loads(run_python(listing, env=torch_npu_install().env).stdout.splitlines()[-1])
    ours = [str(torch._C.parse_schema(op.schema)) for family in opreg_families() for op in family.ops]
    assert len(theirs) > 400
    assert [schema for schema in ours if schema not in theirs] == []
