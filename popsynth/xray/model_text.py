"""The text of a spectral model. It is parsed as arithmetic and never run."""

import ast
from dataclasses import dataclass

from popsynth.core.errors import InputError

MAX_LENGTH = 4000
MAX_TERMS = 64


@dataclass(frozen=True)
class Range:
    """A free parameter's bounds."""

    low: float
    high: float
    log: bool


@dataclass(frozen=True)
class Tie:
    """The value of another component's parameter."""

    component: str
    parameter: str


Argument = float | str | Range | Tie


@dataclass(frozen=True, eq=False)
class Call:
    """One component as it is written."""

    kind: str
    arguments: dict[str, Argument]


def parse_model(text: str) -> list[list[Call]]:
    """The model multiplied out: a sum of products. A call that they share is one object."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"model has {len(text)} characters; keep it under {MAX_LENGTH}.")
    try:
        plain = " ".join(text.replace("×", "*").replace("zpowerlw", "zpowerlaw").split())  # XSPEC's spelling
        return _products(ast.parse(plain, mode="eval").body)
    except (SyntaxError, RecursionError) as error:
        raise InputError(
            f'model "{text}" cannot be read ({error.args[0]}). Write it like "tbabs * (powerlaw + cutoffpl)".'
        ) from error


def _products(node: ast.expr) -> list[list[Call]]:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right):
            first, second = _products(left), _products(right)
            terms = (
                first + second if isinstance(operator, ast.Add) else [a + b for a in first for b in second]
            )
            if len(terms) > MAX_TERMS:
                raise SyntaxError(f"it multiplies out to over {MAX_TERMS} terms")
            return terms
        case ast.Name(kind):
            return [[Call(kind.lower(), {})]]
        case ast.Call(ast.Name(kind), [], keywords):
            return [[Call(kind.lower(), {str(word.arg).lower(): _argument(word.value) for word in keywords})]]
    raise SyntaxError(f"{ast.unparse(node)} is not a component with named parameters, a sum or a product")


def _argument(node: ast.expr) -> Argument:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Attribute(ast.Name(component), parameter):
            return Tie(component, parameter.lower())
        case ast.List([low, high]) | ast.Tuple([low, high]) | ast.Call(ast.Name("log"), [low, high], []):
            bounds = Range(_number(low), _number(high), isinstance(node, ast.Call))
            if bounds.low > bounds.high or (bounds.log and bounds.low <= 0):
                raise SyntaxError(f"{ast.unparse(node)} must ascend, and be positive in log()")
            return bounds.low if bounds.low == bounds.high else bounds
    return _number(node)


def _number(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(value) | float(value)) if abs(value) < 1e300:
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand)
    raise SyntaxError(f"{ast.unparse(node)} is not a number, [low, high], log(low, high) or name.parameter")
