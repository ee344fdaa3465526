"""Gives Python's own constructs the meaning that Triton's compiler gives them.

The interpreter runs a kernel as plain Python, in which every block is true. So `min`, `max`, `and`, `or` and
`not` would pick or drop a whole block, and say nothing.
"""

from __future__ import annotations

import ast
import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import interpreter_semantic as semantic

# The name of this module in a rewritten kernel, to which the interpreter lends its own globals.
_HERE = "_opreg_syntax"


def elementwise(function: Any) -> Any:
    """What a kernel means by the function that it calls `min` or `max`."""
    if function is builtins.min:
        return partial(_extreme, function, tl.minimum)
    return partial(_extreme, function, tl.maximum) if function is builtins.max else function


def _extreme(of_constants: Callable[..., Any], of_tensors: Callable[..., Any], *values: Any) -> Any:
    if len(values) == 1 and isinstance(values[0], tl.tensor):
        raise TypeError("Python's min and max need two values. To reduce a block, use tl.min or tl.max")
    has_tensor = any(isinstance(value, tl.tensor) for value in values)
    return reduce(of_tensors, values) if has_tensor else of_constants(*values)


def connect(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """`and` and `or`. Only a constant cuts them short."""
    masks = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            masks.append(value.to(tl.int1))
        elif bool(value) is is_or:
            return value
    return reduce(operator.or_ if is_or else operator.and_, masks) if masks else value


def negate(value: Any) -> Any:
    return ~value.to(tl.int1) if isinstance(value, tl.tensor) else not value


def condition(value: Any) -> Any:
    if isinstance(value, tl.tensor) and value.handle.data.size > 1:
        raise TypeError("A condition must be a scalar. To choose by a block, use tl.where")
    return value


def counters(arg1: Any, arg2: Any = None, step: Any = None, **hints: Any) -> Iterator[Any]:
    """`range` and `tl.range`, whose counter is a tensor."""
    bounds = (0, arg1) if arg2 is None else (arg1, arg2)
    tensors = [semantic.to_tensor(bound) for bound in (*bounds, 1 if step is None else step)]
    dtype = reduce(semantic.integer_promote_impl, (tensor.dtype for tensor in tensors))
    return (semantic.scalar_constant(count, dtype) for count in range(*tensors))


def _helper(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_HERE, ast.Load()), name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_helper(name), list(arguments), [])


class _Rewriter(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_Assign(self, node: ast.Assign) -> Any:
        return super().visit_Assign(self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("min", "max"):
            node.func = _call("elementwise", node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(no_arguments, self.visit(value)) for value in node.values]
        return ast.copy_location(_call("connect", ast.Constant(isinstance(node.op, ast.Or)), *operands), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            raise SyntaxError(f"Triton has no chained comparisons: {ast.unparse(node)}")
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return (
            ast.copy_location(_call("negate", node.operand), node) if isinstance(node.op, ast.Not) else node
        )

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("condition", node.test)
        return node

    visit_IfExp = visit_While = visit_If

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).rpartition(".")[2] == "range":
            node.iter.func = _helper("counters")
        return node


def install() -> None:
    setattr(interpreter, _HERE, sys.modules[__name__])
    interpreter.FunctionRewriter.ast_transformer = _Rewriter()
