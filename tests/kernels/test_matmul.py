import re

import numba
import numpy as np
import pytest
from llvmlite import binding, ir

from rollick import InputError
from rollick.kernels import simd
from rollick.kernels.matmul import WIDTHS, Finish, emit_matmul, emit_transpose

GUARD = np.float32(12345.0)
EXPECTED = {
    Finish.STORE: lambda product, held: product,
    Finish.ADD: lambda product, held: product + held,
    Finish.TANH: lambda product, held: np.tanh(product),
    Finish.RELU: lambda product, held: np.maximum(product, 0),
    Finish.ELU: lambda product, held: np.where(product > 0, product, np.expm1(np.minimum(product, 0))),
    Finish.TANH_GRAD: lambda product, held: product * (1 - held**2),
    Finish.RELU_GRAD: lambda product, held: product * (held > 0),
    Finish.ELU_GRAD: lambda product, held: product * np.where(held > 0, 1, held + 1),
}


@numba.njit
def call_matmul(routine, arguments):
    simd.matmul(routine, arguments)


@numba.njit
def call_transpose(routine, arguments):
    simd.transpose(routine, arguments)


def padded(count, width):
    lanes = WIDTHS[width].lanes
    return -(-count // lanes) * lanes


def multiply(width, left, right, held, finish):
    """The kernel's result, after checking that it wrote nothing beyond the room that it is promised."""
    (rows, depth), columns = left.shape, right.shape[1]
    room = padded(columns, width)
    wide, result = np.zeros((depth, room), np.float32), np.full((rows + 1, room + 3), GUARD)
    wide[:, :columns], result[:rows, :columns] = right, held
    strided = left.ctypes.data, *(stride // 4 for stride in left.strides)
    arguments = rows, columns, depth, *strided, wide.ctypes.data, room, result.ctypes.data, room + 3, int(finish)
    call_matmul(simd.routines(width).matmul, arguments)
    assert (result[rows] == GUARD).all() and (result[:, room:] == GUARD).all()
    return result[:rows, :columns]


@pytest.mark.parametrize("finish", Finish)
@pytest.mark.parametrize("width", WIDTHS)
def test_product_matches_numpy_for_odd_shapes_and_transposed_operands(width, finish):
    random = np.random.default_rng(0)
    for trial in range(60):
        rows, columns, depth = random.integers(1, [24, 140, 40])
        left, right, held = (
            random.normal(size=shape).astype(np.float32) for shape in [(rows, depth), (depth, columns), (rows, columns)]
        )
        left = np.asfortranarray(left) if trial % 2 else left
        expected = EXPECTED[finish](left.astype(np.float64) @ right, held.astype(np.float64))
        np.testing.assert_allclose(multiply(width, left, right, held, finish), expected, rtol=2e-5, atol=5e-5)


@pytest.mark.parametrize("width", WIDTHS)
def test_the_loop_that_prefetches_across_long_strides_gives_the_same_bits(width):
    random = np.random.default_rng(0)
    left, right = random.normal(size=(203, 37)).astype(np.float32), random.normal(size=(37, 233)).astype(np.float32)
    near, far = (multiply(width, laid, right, 0.0, Finish.STORE) for laid in (left, np.asfortranarray(left)))
    np.testing.assert_array_equal(far, near)
    np.testing.assert_allclose(far, left.astype(np.float64) @ right, atol=5e-5)


@pytest.mark.parametrize("finish", [Finish.TANH, Finish.RELU, Finish.ELU])
@pytest.mark.parametrize("width", WIDTHS)
def test_activations_are_accurate_everywhere_and_keep_nan(width, finish):
    values = np.concatenate([np.linspace(-12, 12, 20_001), [-1e30, -100, 1e-20, 100, 1e30, np.nan]], dtype=np.float32)
    result = multiply(width, np.ones((1, 1), np.float32), values[None], 0.0, finish)[0]
    np.testing.assert_allclose(result, EXPECTED[finish](values.astype(np.float64), None), rtol=0, atol=1.5e-6)


@pytest.mark.parametrize("width", WIDTHS)
def test_transpose_matches_numpy_and_pads_with_zeros(width):
    random = np.random.default_rng(1)
    for rows, columns in random.integers(1, 70, (40, 2)).tolist():
        source = random.normal(size=(rows, padded(columns, width))).astype(np.float32)
        room = padded(rows, width)
        target = np.full((source.shape[1] + 1, room + 1), GUARD)
        arguments = rows, columns, source.ctypes.data, source.shape[1], target.ctypes.data, room + 1
        call_transpose(simd.routines(width).transpose, arguments)
        np.testing.assert_array_equal(target[:-1, :rows], source.T)
        assert not target[:-1, rows:room].any()
        assert (target[-1] == GUARD).all() and (target[:, -1] == GUARD).all()


@pytest.mark.learning
@pytest.mark.parametrize(
    ("width", "triple", "processor", "instruction"),
    [
        ("avx512", "x86_64-unknown-linux-gnu", "skylake-avx512", r"vfmadd\w+ps.*zmm"),
        ("avx2", "x86_64-unknown-linux-gnu", "haswell", r"vfmadd\w+ps.*ymm"),
        ("neon", "aarch64-unknown-linux-gnu", "neoverse-n1", r"fmla\s+v\d+\.4s"),
    ],
)
def test_each_width_compiles_to_its_own_processors_vector_instructions(width, triple, processor, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    module.triple = triple
    emit_matmul(module, "matmul", WIDTHS[width])
    emit_transpose(module, "transpose", WIDTHS[width])
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=processor, opt=1)
    assert re.search(instruction, machine.emit_assembly(binding.parse_assembly(str(module))))


def test_an_unknown_width_is_refused(monkeypatch):
    monkeypatch.setenv("ROLLICK_SIMD", "sse")
    with pytest.raises(InputError, match=r"ROLLICK_SIMD.*avx512, avx2, neon"):
        simd.chosen_width()
