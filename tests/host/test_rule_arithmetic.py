"""Shape rules against Python's arithmetic and NumPy's shapes, both as inferred and as steps."""

import ast
import json
import operator
import random
import re
from pathlib import Path

import numpy as np
import opdock
import pytest
from opdock import _native as native

PAGE = Path(__file__).resolve().parents[2] / "docs/write/shapes.md"
ATTRIBUTES = ["rule", "inputs", "outputs", "k", "pad", "size", "dim", "flip"]
OPERATIONS = {
    native.STEP_ADD: operator.add,
    native.STEP_SUB: operator.sub,
    native.STEP_MUL: operator.mul,
    native.STEP_DIV: operator.floordiv,
    native.STEP_MOD: operator.mod,
    native.STEP_MIN: min,
    native.STEP_MAX: max,
    native.STEP_BROADCAST: lambda a, b: np.broadcast_shapes((a,), (b,))[0],
}


class Ruled:
    def __init__(self, plugin, rule, shapes, outputs=1, **attributes):
        given = {"rule": rule, "inputs": len(shapes), "outputs": outputs, **attributes}
        texts = tuple(f"{name}={value}".encode() for name, value in given.items())
        self.binding = native.Binding.bind(plugin, "ruled", texts, {}, False)
        self.inputs = tuple(native.outline("dense", tuple(s), "bool", "cpu") for s in shapes)

    def infer(self):
        """The outputs' shapes, or None if the inputs are refused."""
        try:
            return [output.shape for output in native.infer(self.binding, self.inputs)]
        except opdock.Error as error:
            if "shape rule" in str(error):  # the rule is at fault, and not the inputs
                raise
            return None

    def replay(self, shapes, **attributes):
        """The first output's shape, from the steps but for other inputs; None if a fact fails."""
        values, shape = [], []
        for operation, a, b, c in native.size_steps(self.binding, self.inputs):
            value = None
            if operation == native.STEP_NUMBER:
                value = a
            elif operation == native.STEP_INPUT:
                value = shapes[a][b]
            elif operation == native.STEP_ATTR:
                value = attributes[ATTRIBUTES[a]]
            elif operation in OPERATIONS:
                value = attempt(OPERATIONS[operation], values[a], values[b])
                if value is None:
                    return None
            elif operation == native.STEP_OUTPUT:
                shape.append(values[c])
            elif operation in (native.STEP_EQUAL, native.STEP_AT_MOST):
                compare = operator.eq if operation == native.STEP_EQUAL else operator.le
                if not compare(values[a], values[b]):
                    return None
            values.append(value)
        return [tuple(shape)]


@pytest.fixture(scope="module")
def plugin(build):
    return native.load(bytes(build / "tests/host/ruled.so"))["handle"]


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, ValueError, IndexError):
        return None


def expression(draw, depth):
    if depth == 0 or draw.random() < 0.2:
        return draw.choice(["m", "n", "k", "pad", str(draw.randint(-3, 9))])
    left, right = expression(draw, depth - 1), expression(draw, depth - 1)
    form = draw.choice(["{}{s}{}", "{} {s} {}", "({}{s}{})", "min({},{})", "max({}, {})"])
    return form.format(left, right, s=draw.choice("++-**/%"))


def in_python(text, **names):
    """The shape [text], or None if any part of it is no 64-bit number, or the size is negative."""
    parts = [n for n in ast.walk(ast.parse(text.replace("/", "//"))) if isinstance(n, ast.expr)]
    values = [attempt(eval, ast.unparse(part), dict(names)) for part in parts]
    fits = all(callable(v) or (v is not None and -(2**63) <= v < 2**63) for v in values)
    return [(values[0],)] if fits and values[0] >= 0 else None


def test_arithmetic_is_pythons(plugin):
    draw, accepted, replayed = random.Random(1), 0, 0
    for _ in range(1500):
        text = expression(draw, 4)
        large = [2**31, 2**62, 2**63 - 1] * (draw.random() < 0.3)
        m, n = (draw.choice([*range(12), *large]) for _ in range(2))
        k, pad = (draw.choice([-1, 1]) * draw.choice([*range(6), *large]) for _ in range(2))
        ruled = Ruled(plugin, f"[m],[n]->[{text}]", [[m], [n]], k=k, pad=pad)
        expected = in_python(text, m=m, n=n, k=k, pad=pad)
        assert ruled.infer() == expected, (text, m, n, k, pad)
        if expected:
            m, n, k, pad = (draw.randint(low, 6) for low in (0, 0, -6, -6))
            other = in_python(text, m=m, n=n, k=k, pad=pad)
            assert ruled.replay([[m], [n]], k=k, pad=pad) == other, (text, m, n, k, pad)
            accepted, replayed = accepted + 1, replayed + bool(other)
    assert 500 < accepted < 1300
    assert 300 < replayed < accepted


def shape_of(function):
    return lambda *shapes: function(*map(np.zeros, shapes)).shape


def take(dim):
    def reference(x, ids):
        return np.take(np.zeros(x), np.zeros(ids, int), axis=dim).shape

    return reference


RULES = [
    ("[~...],[~...],[~...]->[...]", {}, [0, 0, 0], np.broadcast_shapes),
    ("[...],[~...]->like x", {}, [0, 0], shape_of(lambda a, b: np.broadcast_to(b, a.shape))),
    (
        "[~...,m?,i],[~...,i,n] if not rank(x1)=1 else [i] -> [...,m?,n?]",
        {},
        [0, 0],
        shape_of(np.matmul),
    ),
    ("[*a,i],[*b,i]->[*a,*b]", {}, [1, 1], shape_of(np.inner)),
    *[("[*a,n@dim,*b],[*ids]->[*a,*ids,*b]", {"dim": d}, [1, 0], take(d)) for d in (1, -1, -3)],
]


@pytest.mark.parametrize(("rule", "attributes", "least_ranks", "reference"), RULES)
def test_shapes_are_numpys(plugin, rule, attributes, least_ranks, reference):
    draw, accepted = random.Random(2), 0
    sizes = [1, 1, 2, 2, 2, 3] + [0] * ("@" not in rule)  # np.take refuses an empty axis

    def expect(shapes):
        shape = attempt(reference, *shapes)
        return None if shape is None else [shape]

    for _ in range(400):
        shapes = [draw.choices(sizes, k=draw.randint(least, 4)) for least in least_ranks]
        ruled, expected = Ruled(plugin, rule, shapes, **attributes), expect(shapes)
        assert ruled.infer() == expected, shapes
        if expected:
            accepted += 1
            others = [draw.choices(sizes, k=len(shape)) for shape in shapes]
            assert ruled.replay(others) == expect(others), (shapes, others)
            vague = [[draw.choice([size, native.UNKNOWN]) for size in s] for s in shapes]
            (told,) = Ruled(plugin, rule, vague, **attributes).infer()
            assert all(a in (b, native.UNKNOWN) for a, b in zip(told, expected[0], strict=True))
    assert accepted > 50


def test_the_manuals_examples_are_true(plugin):
    rows = re.findall(r"\| `(.*->.*)` \| `(.*)` \| `(.*)` \|", PAGE.read_text())
    assert len(rows) > 10
    for rule, call, result in rows:
        words = call.split(", ")
        shapes = [list(map(int, word.split("x"))) for word in words if "=" not in word]
        attributes = dict(word.split("=") for word in words if "=" in word)
        inferred = Ruled(plugin, rule, shapes, result.count(",") + 1, **attributes).infer()
        assert ", ".join("x".join(map(str, s)) for s in inferred).replace("-1", "?") == result


def test_every_shipped_operator_has_a_rule(build, examples, command):
    files = [*build.glob("host/opdock/plugins/*.so"), *examples.glob("*.so")]
    plugins = [json.loads(command("inspect", file, "--json").stdout) for file in files]
    operators = [op for plugin in plugins for op in plugin["operators"]]
    assert len(operators) > 35
    assert [op["name"] for op in operators if not op["shapes"]] == []
    assert "  shapes     [m,k], [k,n] -> [m,n]" in command("inspect", examples / "gemm.so").stdout
