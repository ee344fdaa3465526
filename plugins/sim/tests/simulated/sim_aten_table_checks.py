"""Every row of the table can fire, whichever way torch dispatches its op."""

from collections import defaultdict

import pytest
import torch
from sim_chips import simulating

from opreg_sim import LimitError
from opreg_sim.rules import table


def test_every_op_reaches_the_device_under_a_name_that_its_rows_cover():
    covered = defaultdict(set)
    for key in ("CPU", "PrivateUse1"):
        for name in torch._C._dispatch_get_registrations_for_dispatch_key(key):
            for series in ("910B", "310P"):
                covered[series] |= {row.op for row in table.rows_for(name, series)}
    rows = table.rows_by_op()
    # It arrives as the op that it calls, which has the same rows.
    assert [row[1:] for row in rows["index_put"]] == [row[1:] for row in rows["_index_put_impl_"]]
    removed = {"cholesky"} if torch.__version__ >= (2, 14) else set()
    assert set(rows) - covered["910B"] - covered["310P"] == {"index_put"} | removed


@pytest.mark.parametrize(
    "name", ["abs", "ceil", "sin", "log1p", "rsqrt", "mul", "maximum", "pow", "clamp_min"]
)
def test_every_form_of_an_op_is_refused(name):
    x = torch.ones(2, dtype=torch.bfloat16).npu()
    others = [x] * (name in ("mul", "maximum", "pow", "clamp_min"))
    lists = [[x]] * (1 + len(others))
    forms = [
        lambda: getattr(torch, name)(x, *others),
        lambda: getattr(torch, name)(x, *others, out=x),
        lambda: getattr(torch, f"_foreach_{name}")(*lists),
        lambda: getattr(torch, f"_foreach_{name}_")(*lists),
    ]
    if name != "maximum":
        forms.append(lambda: getattr(x, f"{name}_")(*others))
    for form in forms:
        with simulating("310P"), pytest.raises(LimitError, match="bfloat16"):
            form()
    assert x.tolist() == [1, 1]
