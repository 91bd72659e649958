"""How functions are compiled and cached. `routines.py` has the kind that kernels call by address.

Kernels run without Numba's runtime. They therefore cannot allocate, and threads that share an array
do not contend for its reference count. No fast-math flag that assumes finite values is ever set.
"""

import functools
import hashlib
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import caching
from numba.core.registry import cpu_target

from rollick.kernels import compile_queue
from rollick.kernels.cache_key import PACKAGE, cache_key
from rollick.kernels.link_only import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls, and keeps the machine code on disk.

    It is compiled again when a function or a constant that it uses has changed, or, outside Rollick, any Python file
    in its own folder.
    """
    return _kernel(function, keeps_gil=True)


def threaded_kernel(function: Function) -> Function:
    """A kernel that releases the GIL, so that several Python threads can run it at once."""
    return _kernel(function, keeps_gil=False)


def _kernel(function: Function, *, keeps_gil: bool) -> Function:
    dispatcher = numba.njit(function, fastmath={"contract"}, nogil=not keeps_gil, **_OPTIONS)
    source = Path(function.__code__.co_filename)
    # The cache key hashes source files, so it cannot cover a notebook's code or the closure of a user's function.
    if source.is_relative_to(PACKAGE) or (source.is_file() and not function.__closure__):
        dispatcher._cache = _Cache(dispatcher)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compiles a function that only kernels call."""
    return _inner(function, {"contract"})


def reduction(function: Function) -> Function:
    """An inner function whose sums may be reordered, which lets them use vectors."""
    return _inner(function, {"contract", "reassoc"})


def _inner(function: Function, fast_math: set[str]) -> Function:
    # A user's function may print, which needs machine code of its own.
    pipeline = {"pipeline_class": LinkOnly} if Path(function.__code__.co_filename).is_relative_to(PACKAGE) else {}
    dispatcher = numba.njit(function, fastmath=fast_math, no_cpython_wrapper=True, **pipeline, **_OPTIONS)
    # Numba would compile the function again for each constant that it is called with.
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template_for(tuple(map(numba.types.unliteral, args)), kws)
    return cast(Function, dispatcher)


def bind(function: Callable[..., Any], *fixed: Any, like: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """A kernel with its first arguments fixed, and without the type checks that cost microseconds a call.

    Later arguments must have exactly the types of those in `like`: dtype, dimensions and contiguity.
    """
    dispatcher: Any = function
    signature = tuple(numba.typeof(argument) for argument in (*fixed, *like))
    if _request(dispatcher, signature):
        return functools.partial(dispatcher.compile(signature), *fixed)

    @functools.cache
    def compiled() -> Any:
        compile_queue.compile_all()
        return functools.partial(dispatcher.compile(signature), *fixed)

    return lambda *arguments: compiled()(*arguments)


def prepare(function: Callable[..., Any], *like: Any) -> None:
    """Has a kernel compiled for such arguments along with the others, so that it is not part of a run's time."""
    bind(function, like=like)


def _request(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Whether it is ready to load. If not, it joins the queue."""
    if signature in dispatcher.overloads or not isinstance(dispatcher._cache, _Cache):
        return True
    name = file_name(dispatcher, signature)
    folder = compile_queue.cache_folder()
    if folder and (folder / f"{name}.nbi").exists():
        return True
    finish = functools.partial(dispatcher.compile, signature)
    compile_queue.waiting[name] = compile_queue.Piece(name, finish, remotely(_request, dispatcher, signature))
    return False


def remotely(action: Callable[..., Any], function: Any, *arguments: Any) -> Callable[[], object] | None:
    """`action(function, *arguments)` in a form to pickle, if another process can import the function."""
    module, name = function.__module__, function.__qualname__
    if module.startswith("rollick.") and getattr(sys.modules[module], name, None) is function:
        return functools.partial(_with_imported, action, module, name, *arguments)
    return None


def _with_imported(action: Callable[..., Any], module: str, name: str, *arguments: Any) -> None:
    action(getattr(importlib.import_module(module), name), *arguments)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM IR: `numba.extending.intrinsic`, with type annotations."""
    return cast(Callable[..., Any], extending.intrinsic(function))


@functools.cache
def file_name(function: Any, signature: tuple[Any, ...]) -> str:
    """In the cache. It changes with all that the machine code depends on."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    key = f"{cache_key(function, signature)} {signature} {processor} {sys.version} {numba.config.BOUNDSCHECK}"
    return f"{function.__module__}.{function.__qualname__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's cache, with a file per signature and processor so that processes never share an index."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def _file(self, signature: Any) -> Any:
        folder = compile_queue.cache_folder()
        name = file_name(self._dispatcher, tuple(getattr(signature, "args", signature)))
        return caching.IndexDataCacheFile(str(folder), name, name) if folder else None

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole library of implementations, which finished code does not need.
        file = self._file(signature)
        try:
            stored = file.load("code") if file else None
        except Exception:  # a damaged file is compiled and written again
            stored = None
        if stored is None:
            compile_queue.announce()
            return None
        return numba.core.compiler.CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        file = self._file(signature)
        if result.library.has_dynamic_globals:
            raise AssertionError(f"{self._dispatcher} holds an address of this process, so it cannot be kept")
        try:
            if file:
                file.flush()
                file.save("code", result._reduce())
        except OSError:  # a full disk costs time at the next start, nothing more
            pass
