import pytest
import torch

from opreg_core import OpregError
from opreg_core.schema import parse


def test_agrees_with_torch_on_every_aten_schema():
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::")]
    schemas = [s for s in schemas if "..." not in str(s)]
    assert len(schemas) > 2000
    for schema in schemas:
        ours = parse(str(schema))
        assert [(a.name, a.keyword_only) for a in ours.arguments] == [
            (a.name, a.kwarg_only) for a in schema.arguments
        ], schema
        assert len(ours.results) == len(schema.returns), schema


@pytest.mark.parametrize(
    "text",
    [
        'a::b.c(Tensor(a!)? x, int[2] size=[1, 1], *, str mode="a,b)", Tensor(b!)[] out) -> (Tensor, Tensor y)',
        "a::b(Tensor! x, Tensor?[] indices) -> ()",
        "a::b() -> Tensor",
    ],
)
def test_prints_what_it_read(text):
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("scale(Tensor x) -> Tensor", "namespace::name"),
        ("a::b(Tensor x -> Tensor", "not closed"),
        ("a::b(Tensor) -> Tensor", "a type and a name"),
        ("a::b(Tensor x)", "followed by '->'"),
        ("a::b(Tensor x y) -> Tensor", "cannot read 'Tensor x y'"),
    ],
)
def test_says_what_is_malformed(text, why):
    with pytest.raises(OpregError, match=why):
        parse(text)
