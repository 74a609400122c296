"""Log-gamma functions that stay accurate where subtracting two of them fails.

Everything rests on Stirling's series after a shift by six. With h = z + 5.5 and P = z (z + 1) ... (z + 5),

    lgamma(z) = h log h - h + log(2 pi) / 2 + r(z),    r(z) = S(h) - log P,
    S(h) = sum over n of B_2n(1/2) / (2n (2n - 1) h^(2n - 1))       (DLMF 5.11.8).

The leading terms are large and are combined by hand; the remainder r is small and is simply subtracted.
Errors are near 1e-12 in 64-bit floats. Updates in place keep the working arrays few, and so in cache.
"""

from collections.abc import Callable
from functools import partial
from math import log, pi
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dirichlearn._typing import Array
from dirichlearn.distributions.blocks import BLOCK, in_blocks

_SHIFT = 5.5
_HALF_LOG_TWO_PI = log(2 * pi) / 2
# P overflows not far above this, where it no longer changes a difference.
_LARGEST = 1e45
_SMALLEST = 1e-305
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798]
_EVEN = 2.0 * np.arange(1, len(_BERNOULLI) + 1)
_AT_HALF = (2 ** (1 - _EVEN) - 1) * _BERNOULLI


def _economised(series: Array, terms: int) -> list[float]:
    """Chebyshev economisation of a series in 1 / h^2, highest power first."""
    short = Polynomial(series).convert(domain=[0, _SHIFT**-2], kind=Chebyshev).truncate(terms)
    return short.convert(kind=Polynomial).coef[::-1].tolist()


class _Constants:
    """As the kind of number that a library takes fastest: NumPy converts a Python float anew on every call."""

    def __init__(self, number: Callable[[float], Any], terms: int) -> None:
        self.one, self.shift, self.middle, self.last = map(number, (1.0, _SHIFT, 2.5, 5.0))
        self.product = tuple(map(number, (10.0, 24.0)))
        self.product_slope = tuple(map(number, (6.0, 40.0, 48.0)))
        self.product_curvature = tuple(map(number, (30.0, 270.0, 548.0)))
        self.value, self.slope, self.curvature = (
            tuple(map(number, _economised(_AT_HALF / divisor, terms)))
            for divisor in (_EVEN * (_EVEN - 1), _EVEN, 1)
        )


_PLAIN = _Constants(float, 4)
_DOUBLE = _Constants(np.array, 4)
_SINGLE = _Constants(partial(np.array, dtype=np.float32), 2)


def _polynomial(coefficients: tuple[Any, ...], z: Any) -> Any:
    result = z * coefficients[0]
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= z
    result += coefficients[-1]
    return result


def _product(z: Any, order: int, constants: _Constants) -> list[Any]:
    """P, P'/P and P''/P, up to the order asked for. With u = z (z + 5), P = u^3 + 10 u^2 + 24 u."""
    u = z + constants.last
    u *= z
    product = u + constants.product[0]
    product *= u
    product += constants.product[1]
    product *= u
    results = [product]
    if order > 0:
        slope = _polynomial(constants.product_slope, u)
        slope *= z + constants.middle
        slope /= product
        results.append(slope)
    if order > 1:
        results.append(_polynomial(constants.product_curvature, u) / product)
    return results


def _remainder(z: Any, shifted: Any, order: int, constants: _Constants, logarithm: Callable) -> list[Any]:
    """What the leading terms leave out, up to the order asked for: [r, d, t], where

    digamma(z) = log h - d    and    trigamma(z) = 1 / h + d^2 + t.

    d^2 is kept apart since it alone overflows for a tiny z, and a difference of squares need not.
    """
    product = _product(z, order, constants)
    inverse = constants.one / shifted
    square = inverse * inverse
    value = _polynomial(constants.value, square)
    value *= inverse
    value -= logarithm(product[0])
    if order == 0:
        return [value]
    # d = s + P'/P, with s = -S'(h)
    series = _polynomial(constants.slope, square)
    series *= square
    if order == 1:
        series += product[1]
        return [value, series]
    slope = series + product[1]
    # trigamma - 1/h = S''(h) + (P'/P)^2 - P''/P, and (P'/P)^2 = d^2 - s (d + P'/P)
    curvature = _polynomial(constants.curvature, square)
    curvature *= square
    curvature *= inverse
    curvature -= product[2]
    curvature -= series * (slope + product[1])
    return [value, slope, curvature]


def _relative_log(products: Array) -> Array:
    """log P at both ends less log P(a), whose rounding in 32 bits would swamp the remainders."""
    logs = np.zeros(products.shape, products.dtype)
    np.log(products[1] / products[0], out=logs[1])
    return logs


def extremes(array: Array) -> tuple[float, float]:
    """The least and greatest number, or NaN if there is one. On few numbers, `min` and `max` take longer."""
    return array.item(array.argmin()), array.item(array.argmax())


def _clipped(a: Any, xp: Any) -> Any:
    """Within the range in which P is finite and positive. That is `a` itself where it is known to be."""
    if isinstance(a, np.ndarray) and a.size:
        least, most = extremes(a)
        if least >= _SMALLEST and most <= _LARGEST:
            return a
    return xp.clip(a, _SMALLEST, _LARGEST)


def fits_single(least: float, most: float, most_count: float) -> bool:
    """Whether `log_rising` may take `single` for a in this range and x up to this, without overflow."""
    return least > 1e-13 and most < 2e6 and most_count < 3e4


def log_rising(a: Any, x: Any, order: int = 0, xp: Any = np, single: bool = False) -> tuple[Any, ...]:
    """R(a, x) = lgamma(a + x) - lgamma(a) and its first `order` (at most two) derivatives in a.

    With h = a + 5.5, R = h log1p(x / h) + x (log(h + x) - 1) + r(a + x) - r(a).

    `a` (positive) and `x` (zero or more, whole or not) are 64-bit arrays of `xp`, which is NumPy or PyTorch,
    and broadcast together. All three results are exactly 0 where x = 0. However large a is, their relative
    error stays near 1e-14 / min(x, 1). The second derivative is about -1 / a^2 for a tiny a, and so is -inf
    below a = 1e-154.

    `single` is for NumPy arrays of one shape that came from 32-bit numbers and pass `fits_single`. It takes the
    small remainders in 32 bits, which is much faster, and leaves an error of about 1e-6 in R.
    """
    constants = _DOUBLE if xp is np else _PLAIN
    start = a + constants.shift
    end = start + x
    # Each member of `rest` is a pair, at a and at a + x. Stacked, the two share their calls, which pays
    # while the stack is no larger than a block of 64-bit numbers.
    rest: list[Any]
    if single:
        both = np.array((a, x), np.float32)
        both[1] += both[0]
        rest = _remainder(both, both + _SINGLE.shift, order, _SINGLE, _relative_log)
    else:
        low = _clipped(a, xp)
        ends, shifted = (low, low + x), (start, end)
        if xp is np and start.shape == end.shape and 2 * end.size <= BLOCK:
            rest = _remainder(np.array(ends), np.array(shifted), order, constants, np.log)
        else:
            apart = [_remainder(ends[side], shifted[side], order, constants, xp.log) for side in (0, 1)]
            rest = list(zip(*apart, strict=True))
    ratio = x / start
    growth = xp.log1p(ratio)
    value = xp.log(end)
    value -= constants.one
    value *= x
    value += start * growth
    value += rest[0][1] - rest[0][0]
    if order == 0:
        return (value,)
    step = rest[1][0] - rest[1][1]
    if order == 1:
        return value, step + growth
    curvature = rest[2][1] - rest[2][0]
    curvature -= ratio / end
    with np.errstate(over="ignore"):
        curvature -= step * (rest[1][0] + rest[1][1])
    return value, step + growth, curvature


def log_gamma_kernel(a: Any, y: Any, order: int = 0, xp: Any = np) -> tuple[Any, ...]:
    """G(a, y) = a log y - y - lgamma(a), then digamma(a) and trigamma(a), up to the order asked for.

    The three terms of G cancel when y is near a large a. With q = y / h they are taken as G = a log q - h
    (q - 1) - 5.5 log h - log(2 pi) / 2 - r(a), in which most of q's rounding error cancels too.
    `xp` is NumPy or, up to the first order, PyTorch.
    """
    shifted, rest = _expanded(a, order, xp)
    log_shifted = xp.log(shifted)
    ratio = xp.clip(y / shifted, 5e-324, None)
    value = xp.log(ratio)
    value *= a
    excess = ratio - 1
    excess *= shifted
    value -= excess
    value -= rest[0]
    value -= _SHIFT * log_shifted
    value -= _HALF_LOG_TWO_PI
    if order == 0:
        return (value,)
    log_shifted -= rest[1]
    return (value, log_shifted) if order == 1 else (value, log_shifted, _trigamma(shifted, rest))


def digamma_gap(a: Array) -> Array:
    """log a - digamma(a), which is about 1 / (2a) for a large a."""
    return _expanded(a, 1)[1][1] - np.log1p(_SHIFT / np.maximum(a, _SMALLEST))


def trigamma(a: Any) -> Array:
    """The second derivative of lgamma at a > 0."""
    a = np.asarray(a, dtype=float)
    return in_blocks(lambda part: [_trigamma(*_expanded(part, 2))], a.ravel())[0].reshape(a.shape)


def _trigamma(shifted: Array, rest: list[Array]) -> Array:
    with np.errstate(over="ignore"):
        return 1 / shifted + (rest[1] * rest[1] + rest[2])


def _expanded(a: Any, order: int, xp: Any = np) -> tuple[Any, list[Any]]:
    """h and the remainder at a. Where P would overflow, r = -6 log a, d = 6 / a and t = -30 / a^2."""
    shifted = a + _SHIFT
    clipped = _clipped(a, xp)
    rest = _remainder(clipped, shifted, order, _DOUBLE if xp is np else _PLAIN, xp.log)
    if clipped is not a:
        beyond = xp.clip(a / _LARGEST, 1, None)
        rest = [rest[0] - 6 * xp.log(beyond), *(part * beyond**-n for n, part in enumerate(rest[1:], 1))]
    return shifted, rest
