"""Elementwise operators against NumPy, over dtypes, broadcasts, tails and fused chains."""

import numpy as np
import pytest
import reference as ref
from helpers import (
    DTYPES,
    EXACT,
    FLOATS,
    INTEGERS,
    ROUNDING,
    SIGNED,
    Graph,
    check,
    onnx_type,
    sample,
)

ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
}
COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal}
SIGN_FUNCTIONS = {"Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "Relu": ref.relu}
ROUNDINGS = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}

# (operator, attributes, formula)
FLOAT_FUNCTIONS = [
    ("Sqrt", {}, np.sqrt),
    ("Reciprocal", {}, np.reciprocal),
    ("Exp", {}, np.exp),
    ("Log", {}, np.log),
    ("Erf", {}, ref.erf),
    ("Tanh", {}, np.tanh),
    ("Sigmoid", {}, ref.sigmoid),
    ("Sin", {}, np.sin),
    ("Cos", {}, np.cos),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("LeakyRelu", {"alpha": 1.5}, lambda x: np.where(x < 0, 1.5 * x, x)),
    ("Elu", {"alpha": 0.5}, lambda x: np.where(x < 0, 0.5 * np.expm1(x), x)),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.75}, lambda x: ref.hard_sigmoid(x, 0.25, 0.75)),
    ("HardSwish", {}, lambda x: x * ref.hard_sigmoid(x, 1 / 6, 0.5)),
    ("Gelu", {}, ref.gelu),
    ("Gelu", {"approximate": "tanh"}, ref.tanh_gelu),
]


def check_operators(operators, *arrays, tol=EXACT):
    """Applies every operator to the same inputs, which keep their dtypes."""
    g = Graph()
    inputs = [g.input(x, x.dtype) for x in arrays]
    with np.errstate(all="ignore"):
        expected = {g.node(op, *inputs): formula(*arrays) for op, formula in operators.items()}
    check(g, expected, tol)


def edge_values(dtype):
    if dtype in FLOATS:
        return np.array([-np.inf, -2.5, -1.5, -0.5, -0.0, 0, 0.5, 1, 2.5, np.inf, np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, low + 1, -1 if low else 3, 0, 1, 2, high // 2 + 1, high - 1, high], dtype)


def edges_and_noise(rng, dtype):
    return np.concatenate([edge_values(dtype), sample(rng, dtype, 28)])


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_arithmetic_and_comparison_of_every_pair(rng, dtype):
    x = edges_and_noise(rng, dtype)
    operators = ARITHMETIC | COMPARISONS | (BITWISE if dtype in INTEGERS else {})
    check_operators(operators, x[:, None], x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division(rng, dtype):
    x = edges_and_noise(rng, dtype)
    check_operators({"Div": np.divide}, x[:, None], x, tol=ROUNDING[dtype])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_and_remainders(rng, dtype):
    g = Graph()
    a = edges_and_noise(rng, dtype)[:, None]
    b = a[a != 0]
    x, y = g.input(a), g.input(b)
    with np.errstate(over="ignore"):  # The lowest value over -1 wraps around to itself.
        quotient = (a - np.fmod(a, b)) // b
    check(g, {g.Div(x, y): quotient, g.Mod(x, y): a % b, g.Mod(x, y, fmod=1): np.fmod(a, b)})


def test_logic(rng):
    a, b = sample(rng, "bool", 2, 3, 67)
    check_operators(LOGIC, a, b)
    check_operators({"Not": np.logical_not}, a)


@pytest.mark.parametrize("dtype", SIGNED + FLOATS)
def test_exact_unary_operators(rng, dtype):
    floating = ROUNDINGS | {"IsNaN": np.isnan, "IsInf": np.isinf}
    others = floating if dtype in FLOATS else {"BitwiseNot": np.invert}
    check_operators(SIGN_FUNCTIONS | others, edges_and_noise(rng, dtype))


def test_rounding_beyond_the_range_of_int32():
    x = np.array([0.49999997, 2**22 + 0.5, 2**23 + 1, 2**31, 1e10, 3e38], np.float32)
    check_operators(ROUNDINGS, np.concatenate([x, -x]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "attributes", "formula"), FLOAT_FUNCTIONS)
def test_float_functions(op, attributes, formula, dtype):
    g = Graph()
    x = np.append(np.linspace(-10, 10, 321), np.nan).astype(dtype)
    with np.errstate(all="ignore"):
        expected = formula(x.astype(np.float64))
    # ONNX defines some of these through float32 constants, which limits float64 too.
    tol = (1e-7, 1e-7) if dtype == "float64" else ROUNDING[dtype]
    check(g, {g.node(op, g.input(x, dtype), **attributes): expected}, tol)


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 0.5, -1.0, -0.5, 1.7])
def test_pow_with_a_constant_or_variable_exponent(exponent):
    g = Graph()
    v = np.arange(-20, 21) / 4
    with np.errstate(all="ignore"):
        expected = v**exponent
    x = g.input(v)
    check(g, {g.Pow(x, exponent): expected, g.Pow(x, g.input(exponent)): expected})


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((), ()),
        ((), (3, 19)),
        ((1, 1, 1), (19,)),
        ((5, 1), (1, 19)),
        ((2, 17, 5, 3), (17, 1, 1)),
        ((2, 1, 4, 1, 3, 1), (1, 3, 1, 5, 1, 2)),
        ((700, 3), (3,)),
        ((130, 517), (130, 1)),
        ((0, 4), (1, 4)),
        ((3, 1), (0,)),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32"])
def test_broadcasting(rng, dtype, a_shape, b_shape):
    g = Graph()
    a, b = sample(rng, dtype, *a_shape), sample(rng, dtype, *b_shape)
    x, y = g.input(a), g.input(b)
    with np.errstate(over="ignore"):
        expected = {g.Sub(x, y): a - b, g.Sub(y, x): b - a, g.Sub(x, b): a - b}
    check(g, expected | {g.Where(g.Less(x, y), x, y): np.minimum(a, b)}, EXACT)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_every_tail_length(rng, dtype):
    for length in [*range(1, 67), 255, 257, 1023, 1025, 4097, 70001]:
        check_operators({"Mul": np.multiply}, *sample(rng, dtype, 2, length))


def test_operators_of_three_or_more_inputs(noise):
    g = Graph()
    a, b, c = noise(3, 1, 19), noise(4, 1), noise(19)
    x, y, z = map(g.input, (a, b, c))
    expected = {
        g.Sum(x, y, z, x): a + b + c + a,
        g.Sum(x): a,
        g.Mean(x, y, z): (a + b + c) / 3,
        g.Max(x, y, z): np.maximum(np.maximum(a, b), c),
        g.Where(g.input(b > 0), x, z): np.where(b > 0, a, c),
        g.PRelu(x, z): np.where(a < 0, a * c, a),
        g.Clip(x, None, 0.5): np.minimum(a, 0.5),
        g.Clip(x, g.input(-0.5)): np.maximum(a, -0.5),
        g.Clip(x, 1.0, -1.0): np.full(a.shape, -1),
    }
    check(g, expected)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_cast(rng, source, target):
    if source in FLOATS and target in INTEGERS:
        # ONNX leaves the result open for a float that the integer can't hold.
        limits = np.iinfo(target)
        low, high = (0.99 * limits.min, 0.99 * limits.max)
        if source == "float16":
            low, high = max(low, -6e4), min(high, 6e4)
        x = np.append(rng.uniform(low, high, 33), [0, 0.9, 1.5, 2.5]).astype(source)
    else:
        x = sample(rng, source, 37) if source == "bool" else edges_and_noise(rng, source)
    with np.errstate(over="ignore"):
        expected = x.astype(target)
    g = Graph()
    check(g, {g.Cast(g.input(x, source), to=onnx_type(target)): expected}, EXACT)


def test_every_float16_widens_exactly_and_ties_narrow_to_even():
    g = Graph()
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves[np.isnan(halves)] = np.nan  # NumPy warns when it converts a signalling NaN.
    finite = halves[:0x7C00].astype(np.float32)
    ties = (finite[:-1] + finite[1:]) / 2
    expected = {
        g.Cast(g.input(halves), to=onnx_type("float32")): halves.astype(np.float32),
        g.Cast(g.input(ties), to=onnx_type("float16")): ties.astype(np.float16),
    }
    check(g, expected, EXACT)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_around_after_each_step_of_a_chain(rng, dtype):
    g = Graph()
    a, b = sample(rng, dtype, 2, 67)
    x, y = g.input(a), g.input(b)
    check(g, {g.Less(g.Max(g.Add(x, y), g.Mul(x, y)), x): np.maximum(a + b, a * b) < a})


@pytest.mark.parametrize("narrow", ["bool", "int8", "int32", "float16"])
def test_a_round_trip_through_a_narrow_dtype_loses_what_it_should(noise, narrow):
    g = Graph()
    v = np.clip(20 * noise(67), -127, 127).astype(np.float32)
    y = g.Cast(g.Cast(g.input(v), to=onnx_type(narrow)), to=onnx_type("float32"))
    check(g, {g.Neg(y): -v.astype(narrow).astype(np.float32)}, EXACT)


def test_a_long_chain_with_many_live_values(noise):
    g = Graph()
    values = noise(40, 3, 37)
    terms = [g.Tanh(g.input(v)) for v in values]
    y, expected = terms[0], np.tanh(values[0])
    for i in [*range(40), *reversed(range(40))]:
        y, expected = g.Sub(terms[i], g.Mul(y, 0.75)), np.tanh(values[i]) - 0.75 * expected
    check(g, {y: expected})
