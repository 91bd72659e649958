"""exp, log and tanh in float32, written so that they work on whole vectors.

The C library's versions are calls, which stop a loop from being vectorised.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rollick.kernels.compiler import intrinsic

# tanh(x) = x P(x^2) / Q(x^2), a minimax fit on [0, 7.5], lowest power first. The error is below 1e-6.
_TANH_LIMIT = 7.5
_TANH_NUMERATOR = (1.0, 0.1297292858362198, 0.0030021597631275654, 1.1993573025392834e-05)
_TANH_DENOMINATOR = (1.0, 0.4630621671676636, 0.02402367629110813, 2.459633687976748e-04, 2.642955507781153e-07)

_LOG_2_HIGH = round(math.log(2) * 2**16) / 2**16  # few enough bits that a multiple of it is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_MANTISSA_BITS = 23


def call_named(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Emits a call of an LLVM intrinsic or a C function, and declares it if need be."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


class Arithmetic:
    """Emits float32 arithmetic on vectors of `lanes` values, or on scalars if `lanes` is 1."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.real = ir.FloatType() if lanes == 1 else ir.VectorType(ir.FloatType(), lanes)
        self.whole = ir.IntType(32) if lanes == 1 else ir.VectorType(ir.IntType(32), lanes)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.real, value if self.lanes == 1 else [value] * self.lanes)

    def integer(self, value: int) -> Any:
        return ir.Constant(self.whole, value if self.lanes == 1 else [value] * self.lanes)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        suffix = "f32" if self.lanes == 1 else f"v{self.lanes}f32"
        return call_named(self.builder, f"llvm.fmuladd.{suffix}", self.real, (left, right, addend))

    def at_least(self, value: Any, bound: float) -> Any:
        """max(value, bound), keeping NaN so that a diverged network shows."""
        limit = self.constant(bound)
        return self.builder.select(self.builder.fcmp_ordered(">", limit, value), limit, value)

    def at_most(self, value: Any, bound: float) -> Any:
        limit = self.constant(bound)
        return self.builder.select(self.builder.fcmp_ordered("<", limit, value), limit, value)

    def where_positive(self, test: Any, then: Any, otherwise: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", test, self.constant(0.0)), then, otherwise)

    def polynomial(self, value: Any, coefficients: Sequence[float]) -> Any:
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, value, self.constant(coefficient))
        return total

    def tanh(self, value: Any) -> Any:
        value = self.at_most(self.at_least(value, -_TANH_LIMIT), _TANH_LIMIT)
        square = self.builder.fmul(value, value)
        numerator = self.builder.fmul(value, self.polynomial(square, _TANH_NUMERATOR))
        return self.builder.fdiv(numerator, self.polynomial(square, _TANH_DENOMINATOR))

    def exp(self, value: Any) -> Any:
        """2^n exp(r) with |r| <= log(2) / 2. Arguments are clipped to +-60, clear of denormals."""
        builder = self.builder
        value = self.at_most(self.at_least(value, -60.0), 60.0)
        # Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
        rounder = self.constant(1.5 * 2**_MANTISSA_BITS)
        shifted = self.multiply_add(value, self.constant(1 / math.log(2)), rounder)
        power = builder.fsub(shifted, rounder)
        rest = self.multiply_add(power, self.constant(-_LOG_2_HIGH), value)
        rest = self.multiply_add(power, self.constant(-_LOG_2_LOW), rest)
        exponent = builder.add(builder.bitcast(shifted, self.whole), self.integer(127))
        scale = builder.bitcast(builder.shl(exponent, self.integer(_MANTISSA_BITS)), self.real)
        return builder.fmul(self.polynomial(rest, [1 / math.factorial(n) for n in range(8)]), scale)

    def log(self, value: Any) -> Any:
        """n log(2) + 2 artanh((m - 1) / (m + 1)) for value = 2^n m. For positive, normal arguments."""
        builder = self.builder
        bits = builder.bitcast(value, self.whole)
        root_half = builder.bitcast(self.constant(math.sqrt(0.5)), self.whole)
        power = builder.ashr(builder.sub(bits, root_half), self.integer(_MANTISSA_BITS))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(power, self.integer(_MANTISSA_BITS))), self.real)
        one = self.constant(1.0)
        ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        series = self.polynomial(builder.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(5)])
        power_term = builder.fmul(builder.sitofp(power, self.real), self.constant(math.log(2)))
        return self.multiply_add(ratio, series, power_term)


def _scalar_function(method: Callable[[Arithmetic, Any], Any]) -> Callable[..., Any]:
    @intrinsic
    def function(_typing: Any, _value: Any) -> Any:
        return types.float32(types.float32), lambda _, builder, __, values: method(Arithmetic(builder, 1), values[0])

    return function


exp = _scalar_function(Arithmetic.exp)
log = _scalar_function(Arithmetic.log)
