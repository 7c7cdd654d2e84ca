"""What each elementwise operator does to vectors, with torch's results for infinities and NaN.

Nothing here calls the C library, which would be slow, and which not every system lets generated code find.
"""

import math
from collections.abc import Callable, Sequence

from relayrl_nets.compiler.code import Value

# Adding this to a float rounds it to a whole number, and leaves that number in the sum's lowest bits.
_ROUNDER = 1.5 * 2**23
# log(2) in two parts. The first has so few digits that a whole number times it is exact.
_LOG_2_HIGH = 355 / 512
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_MANTISSA_BITS, _EXPONENT_BIAS, _SMALLEST_NORMAL = 23, 127, 2.0**-126
_ROOT_OF_HALF_BITS = 0x3F3504F3
# A least-squares fit of (exp(x) - 1) / x at Chebyshev's nodes. For |x| < log(2) / 2 it errs by less than 2e-8.
_EXPM1_OVER_X = (1, 0.5, 0.16666541, 0.04166635, 0.00836676, 0.00139411)


def multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    """a * b + c, in one instruction where the CPU has one."""
    return a.apply("fmuladd", b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).cast("bitcast", "float")


def _split_exp(x: Value, log_2: Sequence[float]) -> tuple[Value, Value]:
    """The integer n and the small p for which exp(x) = 2**n * (1 + p). `log_2` are the parts of log(2)."""
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    for part in log_2:
        x = multiply_add(n, -part, x)
    p = x * _polynomial(x, [1 / math.factorial(k + 1) for k in range(7)])
    return rounded.cast("bitcast", "i32") - x.like(_ROUNDER).cast("bitcast", "i32"), p


def exp(x: Value) -> Value:
    # Masked logits are far below zero. Working their result out would underflow, which is slow.
    vanishes = x < -104
    n, p = _split_exp(vanishes.choose(0, x.at_most(89)), [_LOG_2_HIGH, _LOG_2_LOW])
    half = n >> 1  # 2**n may be beyond a float's range while the result is not.
    return vanishes.choose(0, (1 + p) * _power_of_two(half) * _power_of_two(n - half))


def tanh(x: Value) -> Value:
    """(exp(2x) - 1) / (exp(2x) + 1), where the numerator keeps its digits near zero."""
    n, p = _split_exp((x + x).at_least(-20).at_most(20), [math.log(2)])
    scale = _power_of_two(n)
    numerator = multiply_add(scale, p, scale - 1)
    return numerator / (numerator + 2)


def _elu(x: Value) -> Value:
    """As `_split_exp`, in fewer instructions: a wide layer spends a fifth of its time here."""
    limited = x.at_least(-20)  # Whatever the rest gives for a positive x is not used.
    rounded = multiply_add(limited, 1 / math.log(2), _ROUNDER + _EXPONENT_BIAS)
    rest = multiply_add(rounded - (_ROUNDER + _EXPONENT_BIAS), -math.log(2), limited)
    scale = (rounded.cast("bitcast", "i32") << _MANTISSA_BITS).cast("bitcast", "float")
    below_zero = multiply_add(scale * rest, _polynomial(rest, _EXPM1_OVER_X), scale - 1)
    return (x.cast("bitcast", "i32") < 0).choose(below_zero, x)


def log(x: Value) -> Value:
    is_denormal = x < _SMALLEST_NORMAL
    bits = is_denormal.choose(x * 2**24, x).cast("bitcast", "i32")
    # x = 2**n * m, where m lies between the square roots of a half and of two.
    n = (bits - _ROOT_OF_HALF_BITS) >> _MANTISSA_BITS
    m = (bits - (n << _MANTISSA_BITS)).cast("bitcast", "float")
    s = (m - 1) / (m + 1)  # log(m) = 2 atanh(s), whose series converges quickly.
    series = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    usual = multiply_add(n.cast("sitofp", "float") - is_denormal.choose(24, 0), math.log(2), series)
    return (x > 0).choose((x < math.inf).choose(usual, x), x.equals(0).choose(-math.inf, math.nan))


def _softplus(x: Value) -> Value:
    small = exp(0 - x.apply("fabs"))
    rounded = small + 1  # The last term restores what this sum rounds away.
    return x.at_least(0) + (log(rounded) + (small - (rounded - 1)) / rounded)


def _erf(x: Value) -> Value:
    """Its power series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)]
    t = 1 / multiply_add(x.apply("fabs"), 0.3275911, 1)
    tail = _polynomial(t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = (1 - tail * exp(0 - x * x)).apply("copysign", x)
    return (x.apply("fabs") < 0.5).choose(x * _polynomial(x * x, terms), far)


def _truncate(x: Value) -> Value:
    whole = x.cast("fptosi", "i32").cast("sitofp", "float")
    may_have_fraction: Value = x.apply("fabs") < 2**_MANTISSA_BITS
    return may_have_fraction.choose(whole, x)


def _floor(x: Value) -> Value:
    whole = _truncate(x)
    return (x < whole).choose(whole - 1, whole)


def _is_nan(x: Value) -> Value:
    return x.differs(x)


def _flag(x: Value) -> Value:
    """Comparisons give flags, but one that was stored comes back as 0 or 1."""
    return x if "i1" in x.type else x.differs(0)


def as_number(x: Value) -> Value:
    return x.choose(1, 0) if "i1" in x.type else x


OPERATORS: dict[str, Callable[..., Value]] = {
    "Copy": lambda x: x,
    "Detach": lambda x: x,
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Neg": lambda x: -0.0 - x,
    "Square": lambda x: x * x,
    "Sqrt": lambda x: x.apply("sqrt"),
    "Abs": lambda x: x.apply("fabs"),
    "Sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, 0)),
    "Truncate": _truncate,
    "Floor": _floor,
    "Ceil": lambda x: 0 - _floor(0 - x),
    "Exp": exp,
    "Log": log,
    "Tanh": tanh,
    "Sigmoid": lambda x: 1 / (1 + exp(0 - x)),
    "Softplus": _softplus,
    "Erf": _erf,
    "Relu": lambda x: x.at_least(0),
    "Elu": _elu,
    "Max": lambda a, b: _is_nan(b).choose(b, a.at_least(b)),
    "Min": lambda a, b: _is_nan(b).choose(b, a.at_most(b)),
    "Clip": lambda x, low, high: OPERATORS["Min"](OPERATORS["Max"](x, low), high),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Equal": lambda a, b: a.equals(b),
    "Not": lambda x: x.equals(0),
    "Where": lambda condition, yes, no: _flag(condition).choose(yes, no),
}


def operate(operator: str, operands: Sequence[Value]) -> Value:
    """The result may be a flag, which `as_number` makes fit to store."""
    flags = operator == "Where"
    return OPERATORS[operator](*operands[:flags], *map(as_number, operands[flags:]))
