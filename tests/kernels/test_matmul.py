import itertools
import re

import numpy as np
import pytest
import torch
from llvmlite import binding, ir

from rollick import InputError
from rollick.base.arrays import address_of
from rollick.kernels import activations, bf16, machine_code, simd
from rollick.kernels.matmul import Matmul, emit_matmul, emit_transpose
from rollick.kernels.program import Program, Runner
from rollick.kernels.routines import vector_routine
from rollick.kernels.simd import WIDTHS
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.torch.layers import ACTIVATIONS

GUARD = np.float32(12345.0)


def run(routine, *operands):
    program = Program()
    program.add(routine, *operands)
    Runner(ThreadPool(1)).job_of([program]).run()


def padded(count, width):
    lanes = WIDTHS[width].lanes
    return -(-count // lanes) * lanes


def multiply(width, left, right, held, *, accumulate=False, finish=0, cuts=(), routine=None):
    """The kernel's result, after checking that it wrote nothing beyond the room that it is promised."""
    (rows, depth), columns = left.shape, right.shape[1]
    room = padded(columns, width)
    wide, result = np.zeros((depth, room), np.float32), np.full((rows + 1, room + 3), GUARD)
    wide[:, :columns], result[:rows, :columns] = right, held
    left_row, left_step = (stride // 4 for stride in left.strides)
    edges = [*cuts, depth]
    spans = np.array(
        [(start * left_step, start * room, stop - start) for start, stop in itertools.pairwise(edges)], int
    )
    kept = result.copy()
    operands = address_of(left), left_row, left_step, wide, room, result, room + 3, int(accumulate), finish, kept
    run(routine or vector_routine(emit_matmul), *Matmul(rows, columns, edges[0], *operands, len(spans), spans))
    assert (result[rows] == GUARD).all() and (result[:, room:] == GUARD).all()
    return result[:rows, :columns]


@pytest.mark.parametrize("kind", ["store", "accumulate", "forward", "backward"])
def test_product_matches_numpy_for_odd_shapes_and_transposed_operands(width, kind):
    random = np.random.default_rng(0)
    for trial in range(60):
        rows, columns, depth = random.integers(1, [24, 140, 40]).tolist()
        left, right, held = (
            random.normal(size=shape).astype(np.float32) for shape in [(rows, depth), (depth, columns), (rows, columns)]
        )
        left = np.asfortranarray(left) if trial % 2 else left
        product = left.astype(np.float64) @ right
        expected, options = {
            "store": (product, {}),
            "accumulate": (product + held, {"accumulate": True}),
            "forward": (np.tanh(product), {"finish": activations.forward("tanh")}),
            "backward": (product * (1 - held**2), {"finish": activations.backward("tanh")}),
        }[kind]
        found = multiply(width, left, right, held, **options)
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=5e-5)
        cuts = sorted(random.integers(0, depth + 1, 3).tolist())
        np.testing.assert_array_equal(multiply(width, left, right, held, cuts=cuts, **options), found)


@pytest.mark.learning
def test_in_bf16_it_is_the_exact_product_of_the_rounded_operands(width):
    random = np.random.default_rng(0)
    for trial in range(60):
        rows, columns, depth = random.integers(1, [200, 280, 450] if trial % 4 == 0 else 40, 3).tolist()
        left, right, held = (
            random.normal(size=shape).astype(np.float32) for shape in [(rows, depth), (depth, columns), (rows, columns)]
        )
        rounded = [torch.tensor(each).bfloat16().double().numpy() for each in (left, right)]
        expected = np.maximum(rounded[0] @ rounded[1] + held * (trial % 2), 0)
        options = {"accumulate": trial % 2, "finish": activations.forward("relu"), "routine": bf16.matmul()}
        options["cuts"] = sorted(random.integers(0, depth + 1, trial % 3).tolist())
        found = multiply(width, left, right, held, **options)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        np.testing.assert_array_equal(multiply(width, np.asfortranarray(left), right, held, **options), found)


@pytest.mark.parametrize("name", activations.ACTIVATIONS)
def test_activations_and_their_derivatives_are_torchs_everywhere_and_keep_nan(width, name):
    values = np.concatenate([np.linspace(-12, 12, 4002), [-1e30, -100, 1e-20, 100, 1e30, np.nan]], dtype=np.float32)
    inputs = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    expected = ACTIVATIONS[name](inputs)
    one = np.ones((1, 1), np.float32)
    outputs = multiply(width, one, values[None], 0.0, finish=activations.forward(name))[0]
    np.testing.assert_allclose(outputs, expected.detach(), rtol=3e-7, atol=1.5e-6)
    kept = values if activations.ACTIVATIONS[name].keeps_inputs else outputs
    slopes = multiply(width, one, np.ones_like(values)[None], kept, finish=activations.backward(name))[0]
    np.testing.assert_allclose(slopes[:-1], torch.autograd.grad(expected.sum(), inputs)[0][:-1], atol=3e-6)


def test_transpose_matches_numpy_and_pads_with_zeros(width):
    random = np.random.default_rng(1)
    for rows, columns in random.integers(1, 70, (40, 2)).tolist():
        source = random.normal(size=(rows, padded(columns, width))).astype(np.float32)
        room = padded(rows, width)
        target = np.full((source.shape[1] + 1, room + 1), GUARD)
        run(vector_routine(emit_transpose), rows, columns, source, source.shape[1], target, room + 1)
        np.testing.assert_array_equal(target[:-1, :rows], source.T)
        assert not target[:-1, rows:room].any()
        assert (target[-1] == GUARD).all() and (target[:, -1] == GUARD).all()


X86 = "x86_64-unknown-linux-gnu"


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "triple", "processor", "emit", "instruction"),
    [
        ("avx512", X86, "skylake-avx512", emit_matmul, r"vfmadd\w+ps.*zmm"),
        ("avx512", X86, "znver4", lambda emit: bf16.emit_packed_matmul(emit, True), r"vdpbf16ps.*zmm"),
        ("avx2", X86, "haswell", emit_matmul, r"vfmadd\w+ps.*ymm"),
        ("neon", "aarch64-unknown-linux-gnu", "neoverse-n1", emit_matmul, r"fmla\s+v\d+\.4s"),
    ],
)
def test_each_width_compiles_to_its_own_processors_vector_instructions(name, triple, processor, emit, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    module.triple = triple
    for index, each in enumerate((emit, emit_transpose, bf16.emit_pack_along, bf16.emit_pack_across)):
        builder = ir.IRBuilder(ir.Function(module, machine_code.ENTRY_TYPE, f"routine{index}").append_basic_block())
        each(simd.Emitter(builder, WIDTHS[name]))
        builder.ret(machine_code.STATUS(0))
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=processor, opt=1)
    assert re.search(instruction, machine.emit_assembly(binding.parse_assembly(str(module))))


def test_an_unknown_width_is_refused(monkeypatch):
    monkeypatch.setenv("ROLLICK_SIMD", "sse")
    with pytest.raises(InputError, match=r"ROLLICK_SIMD.*avx512, avx2, neon"):
        simd.chosen_width()
