"""Functions of single elements. Their operands are broadcast and promoted."""

from heddle import _native
from heddle._tensor import Operand, Tensor


def abs(x: Operand, /) -> Tensor:
    """The magnitude, which is real."""
    return _native.abs(x)


def acos(x: Operand, /) -> Tensor:
    """The inverse cosine."""
    return _native.acos(x)


def acosh(x: Operand, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _native.acosh(x)


def asin(x: Operand, /) -> Tensor:
    """The inverse sine."""
    return _native.asin(x)


def asinh(x: Operand, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return _native.asinh(x)


def atan(x: Operand, /) -> Tensor:
    """The inverse tangent."""
    return _native.atan(x)


def atanh(x: Operand, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _native.atanh(x)


def bitwise_invert(x: Operand, /) -> Tensor:
    """`~x`."""
    return _native.bitwise_invert(x)


def ceil(x: Operand, /) -> Tensor:
    """The least whole number that is no smaller."""
    return _native.ceil(x)


def conj(x: Operand, /) -> Tensor:
    """The complex conjugate."""
    return _native.conj(x)


def cos(x: Operand, /) -> Tensor:
    """The cosine, of radians."""
    return _native.cos(x)


def cosh(x: Operand, /) -> Tensor:
    """The hyperbolic cosine."""
    return _native.cosh(x)


def erf(x: Operand, /) -> Tensor:
    """The error function."""
    return _native.erf(x)


def exp(x: Operand, /) -> Tensor:
    """e to the power `x`."""
    return _native.exp(x)


def expm1(x: Operand, /) -> Tensor:
    """`exp(x) - 1`, which keeps its digits near 0."""
    return _native.expm1(x)


def floor(x: Operand, /) -> Tensor:
    """The greatest whole number that is no larger."""
    return _native.floor(x)


def imag(x: Operand, /) -> Tensor:
    """The imaginary part, which is 0 for a real number."""
    return _native.imag(x)


def isfinite(x: Operand, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return _native.isfinite(x)


def isinf(x: Operand, /) -> Tensor:
    """Whether each element, or a part of it, is infinite."""
    return _native.isinf(x)


def isnan(x: Operand, /) -> Tensor:
    """Whether each element, or a part of it, is NaN."""
    return _native.isnan(x)


def log(x: Operand, /) -> Tensor:
    """The natural logarithm."""
    return _native.log(x)


def log10(x: Operand, /) -> Tensor:
    """The logarithm to base 10."""
    return _native.log10(x)


def log1p(x: Operand, /) -> Tensor:
    """`log(1 + x)`, which keeps its digits near 0."""
    return _native.log1p(x)


def log2(x: Operand, /) -> Tensor:
    """The logarithm to base 2."""
    return _native.log2(x)


def logical_not(x: Operand, /) -> Tensor:
    """Whether each element is zero or False."""
    return _native.logical_not(x)


def negative(x: Operand, /) -> Tensor:
    """`-x`."""
    return _native.negative(x)


def positive(x: Operand, /) -> Tensor:
    """`+x`."""
    return _native.positive(x)


def real(x: Operand, /) -> Tensor:
    """The real part."""
    return _native.real(x)


def reciprocal(x: Operand, /) -> Tensor:
    """`1 / x`."""
    return _native.reciprocal(x)


def round(x: Operand, /, decimals: int = 0) -> Tensor:
    """The nearest number with that many `decimals`, and the even one on a tie."""
    dtype = _native.result_type([x]) if decimals != 0 else None
    if dtype is None or (dtype.kind in "biu" and decimals > 0):
        return _native.round(x)
    wide = _native.astype(x, _native.promote_types(dtype, "float64"))
    scaled = wide * 10.0**decimals if decimals > 0 else wide / 10.0**-decimals
    whole = _native.round(scaled)
    rounded = whole / 10.0**decimals if decimals > 0 else whole * 10.0**-decimals
    return _native.astype(_native.where(_native.isfinite(scaled), rounded, wide), dtype)


def rsqrt(x: Operand, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return _native.rsqrt(x)


def sign(x: Operand, /) -> Tensor:
    """`x / abs(x)`, and 0 for 0."""
    return _native.sign(x)


def signbit(x: Operand, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return _native.signbit(x)


def sin(x: Operand, /) -> Tensor:
    """The sine, of radians."""
    return _native.sin(x)


def sinh(x: Operand, /) -> Tensor:
    """The hyperbolic sine."""
    return _native.sinh(x)


def sqrt(x: Operand, /) -> Tensor:
    """The principal square root."""
    return _native.sqrt(x)


def square(x: Operand, /) -> Tensor:
    """`x * x`."""
    return _native.square(x)


def tan(x: Operand, /) -> Tensor:
    """The tangent, of radians."""
    return _native.tan(x)


def tanh(x: Operand, /) -> Tensor:
    """The hyperbolic tangent."""
    return _native.tanh(x)


def trunc(x: Operand, /) -> Tensor:
    """Rounds toward zero."""
    return _native.trunc(x)


def add(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 + x2`."""
    return _native.add(x1, x2)


def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """The angle of the point (`x2`, `x1`), from -pi to pi."""
    return _native.atan2(x1, x2)


def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 & x2`."""
    return _native.bitwise_and(x1, x2)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 << x2`."""
    return _native.bitwise_left_shift(x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 | x2`."""
    return _native.bitwise_or(x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >> x2`."""
    return _native.bitwise_right_shift(x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ^ x2`."""
    return _native.bitwise_xor(x1, x2)


def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return _native.copysign(x1, x2)


def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 / x2`, which is a float for integers too."""
    return _native.divide(x1, x2)


def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 == x2`."""
    return _native.equal(x1, x2)


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`. With an infinity it is `floor(x1 / x2)`, and an integer by zero gives 0."""
    return _native.floor_divide(x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 > x2`."""
    return _native.greater(x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >= x2`."""
    return _native.greater_equal(x1, x2)


def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow in between."""
    return _native.hypot(x1, x2)


def less(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 < x2`."""
    return _native.less(x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 <= x2`."""
    return _native.less_equal(x1, x2)


def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow in between."""
    return _native.logaddexp(x1, x2)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both are true."""
    return _native.logical_and(x1, x2)


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either is true."""
    return _native.logical_or(x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether just one is true."""
    return _native.logical_xor(x1, x2)


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair. NaN wins."""
    return _native.maximum(x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair. NaN wins."""
    return _native.minimum(x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * x2`."""
    return _native.multiply(x1, x2)


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    return _native.nextafter(x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 != x2`."""
    return _native.not_equal(x1, x2)


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`."""
    return _native.pow(x1, x2)


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return _native.remainder(x1, x2)


def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 - x2`."""
    return _native.subtract(x1, x2)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return _native.where(condition, x1, x2)


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Moves each element into the range. The result has the type of `x`."""
    return _native.clip(x, min, max)
