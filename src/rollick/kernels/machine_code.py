"""Makes, keeps and loads the machine code of routines.

Every routine has the entry `int32 (error, operands, fixed)`. The operands are integers, and `fixed` holds its other
arguments as Numba lays them out. It returns Numba's status, and for an exception stores that in `error`.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from rollick.kernels import compile_queue

INDEX = ir.IntType(64)
STATUS = ir.IntType(32)
WORDS = INDEX.as_pointer()
ENTRY_TYPE = ir.FunctionType(STATUS, [WORDS, WORDS, WORDS])
_DIGEST_BYTES = 32


def new_entry(name: str) -> Any:
    """A builder, at the start of a routine's entry in a module of its own."""
    module = cpu_target.target_context.codegen()._create_empty_module(name)
    return ir.IRBuilder(ir.Function(module, ENTRY_TYPE, name).append_basic_block())


def operand(builder: Any, index: int) -> Any:
    return builder.load(builder.gep(builder.function.args[1], [INDEX(index)]))


def emit_call(builder: Any, routine: Any, error: Any, operands: Any) -> Any:
    """Calls the routine at that address, which holds its entry and then its fixed arguments. Returns the status."""
    words = builder.inttoptr(routine, WORDS)
    entry = builder.inttoptr(builder.load(words), ENTRY_TYPE.as_pointer())
    return builder.call(entry, [error, builder.bitcast(operands, WORDS), builder.gep(words, [INDEX(1)])])


def module_of_function(function: Any, fixed: tuple[Any, ...], name: str) -> Any:
    """For an inner function whose first arguments are the operands, and whose others have the types `fixed`."""
    count = function.py_func.__code__.co_argcount - len(fixed)
    signature = (types.int64,) * count + fixed
    function.compile(signature)
    compiled = function.overloads[signature]
    context = compiled.target_context
    builder = new_entry(name)
    error, _, packed = builder.function.args
    arguments = [operand(builder, index) for index in range(count)]
    if fixed:
        model = context.data_model_manager[types.BaseTuple.from_types(fixed)]
        values = model.load_from_data_pointer(builder, builder.bitcast(packed, model.get_data_type().as_pointer()))
        arguments += [builder.extract_value(values, index) for index in range(len(fixed))]
    callee = context.declare_function(builder.module, compiled.fndesc)
    status, _ = context.call_conv.call_function(builder, callee, compiled.signature.return_type, signature, arguments)
    with builder.if_then(status.is_error, likely=False):
        builder.store(builder.ptrtoint(status.excinfoptr, INDEX), error)
        builder.ret(status.code)
    builder.ret(STATUS(0))
    module = binding.parse_assembly(str(builder.module))
    module.link_in(compiled.library._final_module, preserve=True)
    return module


def build(module: Any, name: str, *, vectorise: bool) -> bytes:
    """An object file. LLVM's vectoriser takes most of the time, so it runs only where it pays."""
    machine = cpu_target.target_context.codegen()._tm
    for function in module.functions:
        if not function.is_declaration and function.name != name:
            function.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = vectorise
    options.slp_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def load(name: str, code: bytes) -> int:
    """The address of the entry."""
    with global_compiler_lock:
        engine = cpu_target.target_context.codegen()._engine._ee
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(name))


def stored(name: str) -> bytes | None:
    """None if the cache lacks it, or if it is damaged."""
    folder = compile_queue.cache_folder()
    with suppress(OSError):
        content = (folder / f"{name}.o").read_bytes() if folder else b""
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    return None


def stored_or_built(name: str, make: Callable[[], bytes]) -> bytes:
    if code := stored(name):
        return code
    compile_queue.announce()
    code = make()
    if folder := compile_queue.cache_folder():
        with suppress(OSError):  # a full disk costs time at the next start, nothing more
            partial = folder / f"{name}.{os.getpid()}"
            partial.write_bytes(hashlib.sha256(code).digest() + code)
            partial.replace(folder / f"{name}.o")
    return code
