"""PyTorch's element-wise operators in terms of a program's operations.

Each takes the operator's own arguments. The comparisons are chosen so that NaN passes through, and
so that the gradient at a kink is PyTorch's.
"""

import math
from collections.abc import Callable
from typing import Any

from rondo.torch._scan.values import Operand, Value


def _of(op: str) -> Callable[..., Value]:
    return lambda x, *others: x.apply(op, *others)


exp, expm1, log, log1p = map(_of, ["exp", "expm1", "log", "log1p"])
tanh, sigmoid = map(_of, ["tanh", "sigmoid"])
sqrt, floor, equal, detach = map(_of, ("sqrt", "floor", "equal", "detach"))


def is_true(x: Value) -> Value:
    return 1 - equal(x, 0)


def truncated(x: Value) -> Value:
    return (x < 0).select(-floor(-x), floor(x))


def _sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    if min is not None:
        x = (x < min).select(min, x)
    return x if max is None else (x > max).select(max, x)


def _hardtanh(x: Value, low: Operand = -1, high: Operand = 1) -> Value:
    return (x <= low).select(low, (x >= high).select(high, x))


def _hardsigmoid(x: Value) -> Value:
    return _hardtanh(x + 3, 0, 6) / 6


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    return {None: lambda x: x, "floor": floor, "trunc": truncated}[rounding_mode](a / b)


def _power(x: Value, exponent: Value) -> Value:
    if exponent.op == "literal":
        size = abs(exponent.number)
        if exponent.number == -0.5:
            return x.apply("rsqrt")
        if size == 0.5 or (size.is_integer() and 1 <= size <= 8):
            result = sqrt(x) if size == 0.5 else x
            for _ in range(int(size) - 1):
                result = result * x
            return result if exponent.number > 0 else 1 / result
    return x.apply("power", exponent)


def _elu(x: Value, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Value:
    # The branch that is not taken must stay finite, or its zero gradient would turn into NaN.
    below = expm1((x > 0).select(0, x) * input_scale) * alpha
    return (x > 0).select(x, below) * scale


def _softplus(x: Value, beta: Operand = 1, threshold: Operand = 20) -> Value:
    scaled = x * beta
    is_linear = scaled > threshold
    return is_linear.select(x, log1p(exp(is_linear.select(0, scaled))) / beta)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _logit(x: Value, eps: Value | None = None) -> Value:
    x = x if eps is None else _clamp(x, eps, 1 - eps)
    return log(x / (1 - x))


def _logaddexp(a: Value, b: Value) -> Value:
    is_first = a > b
    return is_first.select(a, b) + log1p(exp(is_first.select(b - a, a - b)))


def _atan2(y: Value, x: Value) -> Value:
    turn = (y < 0).select(-math.pi, math.pi)
    is_steep = abs(y) > abs(x)
    divisor = is_steep.select(y, x)
    angle = (is_steep.select(x, y) / divisor.select(divisor, 1)).apply("atan")
    return is_steep.select(turn * 0.5 - angle, angle + (x < 0) * turn)


def _asinh(x: Value) -> Value:
    sign = (x < 0).select(-1, 1)
    return sign * log1p(x * sign + x * x / (1 + sqrt(1 + x * x)))


def _nan_to_num(x: Value, nan: Any = None, high: Any = None, low: Any = None) -> Value:
    largest = 3.4028234e38
    x = (x > largest).select(largest if high is None else high, x)
    x = (x < -largest).select(-largest if low is None else low, x)
    return equal(x, x).select(x, 0 if nan is None else nan)


def _round(x: Value, decimals: Value | None = None) -> Value:
    scale = 1 if decimals is None else 10**decimals.number
    return (x * scale).apply("round") / scale


def _either(a: Value, b: Value) -> Value:
    return a.select(1, is_true(b))


def _both(a: Value, b: Value) -> Value:
    return a.select(is_true(b), 0)


def _just_one(a: Value, b: Value) -> Value:
    return 1 - equal(is_true(a), is_true(b))


OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: _of(name) for name in ["abs", "minimum", "maximum", "floor", "sqrt", "rsqrt"]},
    **{name: _of(name) for name in ["sigmoid", "tanh", "exp", "expm1", "log", "log1p"]},
    **{name: _of(name) for name in ["erf", "sin", "cos", "asin", "atan", "detach"]},
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "floor_divide": lambda a, b: floor(a / b),
    "remainder": lambda a, b: a - floor(a / b) * b,
    "fmod": lambda a, b: a - truncated(a / b) * b,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": equal,
    "ne": lambda a, b: 1 - equal(a, b),
    "isnan": lambda x: 1 - equal(x, x),
    "isinf": lambda x: equal(abs(x), math.inf),
    "logical_not": lambda x: equal(x, 0),
    "logical_and": _both,
    "logical_or": _either,
    "logical_xor": _just_one,
    "where": lambda test, yes, no: test.select(yes, no),
    "masked_fill": lambda x, mask, value: mask.select(value, x),
    "nan_to_num": _nan_to_num,
    "clamp": _clamp,
    "clamp_min": lambda x, low: _clamp(x, min=low),
    "clamp_max": lambda x, high: _clamp(x, max=high),
    "fmax": lambda a, b: ((a >= b) + 1 - equal(b, b)).select(a, b),
    "fmin": lambda a, b: ((a <= b) + 1 - equal(b, b)).select(a, b),
    "sign": _sign,
    "sgn": _sign,
    "heaviside": lambda x, at_zero: equal(x, 0).select(at_zero, x > 0),
    "ceil": lambda x: -floor(-x),
    "round": _round,
    "trunc": truncated,
    "frac": lambda x: x - truncated(x),
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "logit": _logit,
    "erfc": lambda x: 1 - x.apply("erf"),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "acos": lambda x: math.pi / 2 - x.apply("asin"),
    "atan2": _atan2,
    "sinh": lambda x: (expm1(x) - expm1(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "asinh": _asinh,
    "acosh": lambda x: log(x + sqrt((x - 1) * (x + 1))),
    "atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "relu": lambda x: (x <= 0).select(0, x),
    "threshold": lambda x, limit, value: (x <= limit).select(value, x),
    "leaky_relu": lambda x, slope=0.01: (x > 0).select(x, x * slope),
    "_prelu_kernel": lambda x, slope: (x > 0).select(x, x * slope),
    "hardtanh": _hardtanh,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
    "hardshrink": lambda x, limit=0.5: (abs(x) <= limit).select(0, x),
    "softshrink": lambda x, limit=0.5: (abs(x) <= limit).select(0, x - _sign(x) * limit),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * tanh(_softplus(x)),
    "gelu": _gelu,
}

# On truth values, these mean something else.
ON_BOOLS: dict[str, Callable[..., Value]] = {
    "add": _either,
    "bitwise_not": lambda x: 1 - x,
    "bitwise_and": lambda a, b: a * b,
    "bitwise_or": _either,
    "bitwise_xor": _just_one,
}
