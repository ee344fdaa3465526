"""The further link stubs that the vendor's torchair needs, beyond those of torch_npu itself."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from support.torch_npu import build_stub, undefined_symbols

TESTS = Path(__file__).parent

_CANN_SYMBOL = re.compile(r"acl|Hccl|_Z[A-Z]*N?K?(2ge|4gert)|\w+_s$")


def with_torchair(install, folder):
    """An install on which torchair imports. The given one, which other tests share, stays as it is."""
    pytest.importorskip("google.protobuf", reason="torchair needs protobuf")
    wanted = undefined_symbols((install.wheel / "torch_npu/dynamo/torchair/core").glob("*.so"))
    for stub in install.stubs.iterdir():
        (folder / stub.name).symlink_to(stub)
    build_stub(folder, "fmk_parser", sorted(filter(_CANN_SYMBOL.match, wanted)))
    build_stub(folder, "ascend_protobuf")
    return replace(install, stubs=folder)
