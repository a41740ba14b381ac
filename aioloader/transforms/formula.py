"""Element-wise formulas, checked and then evaluated by numexpr."""

import ast
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aioloader.runtime.numexpr import import_numexpr
from aioloader.sample import Array

_LONGEST_TEXT = 1000
_MOST_OPERANDS = 28  # NumPy's iterator took 32 before version 2.3

_FUNCTIONS = frozenset(
    {"where", "abs", "sqrt", "exp", "expm1", "log", "log10", "log1p", "floor", "ceil"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"}
    | {"arcsinh", "arccosh", "arctanh", "minimum", "maximum"}
)
_LOGIC = (ast.BitAnd, ast.BitOr, ast.Invert)
_SYNTAX = (
    *(ast.Expression, ast.Load, ast.BinOp, ast.UnaryOp, ast.Compare, ast.UAdd, ast.USub),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, *_LOGIC),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


class Formula(NamedTuple):
    """`template` calls its input {x}, and its operands {0}, {1} and so on."""

    template: str
    operands: tuple[Array, ...]

    def then(self, outer: "Formula") -> "Formula | None":
        """One formula that does both, unless it would be too much for numexpr."""
        operands = self.operands + outer.operands
        names = [f"{{{place}}}" for place in range(len(self.operands), len(operands))]
        template = outer.template.format(*names, x=f"({self.template})")
        if len(operands) > _MOST_OPERANDS or len(template) > _LONGEST_TEXT:
            return None
        return Formula(template, operands)

    def evaluate(self, x: Array, out: Array) -> Array:
        """Operands take the dtype of `out`, or numexpr would work in float64."""
        numexpr = import_numexpr()
        values = {f"v{n}": operand.astype(out.dtype) for n, operand in enumerate(self.operands)}
        text = self.template.format(*values, x="x")
        # `evaluate` compiles once per thread. One compiled object on two threads would abort.
        numexpr.evaluate(text, {"x": x, **values}, {}, out=out, casting="unsafe", sanitize=True)
        return out


def parse_formula(text: str, constants: Mapping[str, Array]) -> Formula:
    """Check a user's expression. numexpr passes it to `eval`, so only known syntax gets through."""
    if not isinstance(text, str):
        raise TypeError(f"an expression is text, not {text!r}")
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"an expression may have {_LONGEST_TEXT} characters, not {len(text)}")
    rewriter = _Rewriter(constants)
    try:
        tree = rewriter.visit(ast.parse(text.strip(), mode="eval"))
        formula = Formula(ast.unparse(tree), tuple(rewriter.operands.values()))
        if "{x}" not in formula.template:
            raise ValueError("it doesn't use x, the value to change")
        if unused := sorted(constants.keys() - rewriter.operands.keys()):
            raise ValueError(f"it doesn't use {', '.join(unused)}")
        if len(formula.operands) > _MOST_OPERANDS:
            raise ValueError(f"it has more than {_MOST_OPERANDS} constants")
        _try_once(formula.template, len(formula.operands))
    except (SyntaxError, ValueError, TypeError, NotImplementedError, RecursionError) as error:
        raise ValueError(f"can't use the expression {text!r}: {error}") from None
    return formula


@functools.lru_cache(maxsize=64)
def _try_once(template: str, operands: int) -> None:
    """numexpr finds wrong argument counts and types only when it compiles."""
    one = np.ones(1, np.float32)
    Formula(template, (one,) * operands).evaluate(one, np.empty_like(one))


class _Rewriter(ast.NodeTransformer):
    """Refuses unknown syntax, and turns names and numbers into a template's slots."""

    def __init__(self, constants: Mapping[str, Array]) -> None:
        self._constants = constants
        self.operands: dict[object, Array] = {}

    def _slot(self, key: object, value: Array) -> ast.Name:
        self.operands.setdefault(key, value)
        return ast.Name(f"{{{list(self.operands).index(key)}}}")

    def visit_Expression(self, node: ast.Expression) -> ast.AST:
        operator = getattr(node.body, "op", None)
        if isinstance(node.body, ast.Compare) or isinstance(operator, _LOGIC):
            # The next step needs numbers, and numexpr has little arithmetic for booleans.
            branches = [node.body, ast.Constant(1), ast.Constant(0)]
            node.body = ast.Call(ast.Name("where"), branches, [])
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _SYNTAX):
            raise ValueError(f"{type(node).__name__} syntax is not allowed")
        return super().generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if node.id == "x":
            return ast.Name("{x}")
        if node.id not in self._constants:
            raise ValueError(f"{node.id} has no value: pass {node.id}=...")
        return self._slot(node.id, self._constants[node.id])

    def visit_Constant(self, node: ast.Constant) -> ast.Name:
        if type(node.value) not in (int, float):
            raise ValueError(f"{node.value!r} is not a number")
        return self._slot(node.value, np.array(node.value, np.float64))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        exponent: Any = getattr(node.right, "value", None)
        if isinstance(node.op, ast.Pow) and type(exponent) is int and exponent <= 8:
            node.left = self.visit(node.left)  # numexpr multiplies these out, if it can see them
            return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        if not isinstance(node.func, ast.Name) or node.func.id not in _FUNCTIONS or node.keywords:
            raise ValueError(f"the only calls allowed are to {', '.join(sorted(_FUNCTIONS))}")
        node.args = [self.visit(argument) for argument in node.args]
        return node
