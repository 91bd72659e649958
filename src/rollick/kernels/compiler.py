"""How functions are compiled and cached.

Kernels run without Numba's runtime. They therefore cannot allocate, and threads that share an array
do not contend for its reference count. No fast-math flag that assumes finite values is ever set.
"""

import functools
import hashlib
import logging
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import caching

from rollick.base.machine import cache_root
from rollick.kernels.cache_key import PACKAGE, cache_key
from rollick.kernels.link_only import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls, and keeps the machine code on disk.

    It is compiled again when a function or a constant that it uses has changed, or, outside Rollick, any Python file
    in its own folder.
    """
    return _cached(function, fastmath={"contract"})


def blocking_kernel(function: Function) -> Function:
    """A kernel that releases the GIL while it runs."""
    return _cached(function, nogil=True)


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
    entry = dispatcher.compile(tuple(numba.typeof(argument) for argument in (*fixed, *like)))
    return functools.partial(entry, *fixed)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM IR: `numba.extending.intrinsic`, with type annotations."""
    return cast(Callable[..., Any], extending.intrinsic(function))


@functools.cache
def cache_folder() -> Path | None:
    """Where machine code is kept; None if that cannot be written, and then every start compiles."""
    folder = cache_root() / "kernels" / f"numba-{numba.__version__}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@functools.cache
def _announce_compiling() -> None:
    advice = "This happens once" if cache_folder() else "Set ROLLICK_CACHE_DIR to a writable folder to keep them"
    logging.getLogger("rollick").info("Compiling kernels for this processor. %s; it takes some seconds.", advice)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's cache, with a file per signature and processor so that processes never share an index."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._name = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__qualname__}"

    def _file(self, signature: Any, context: Any) -> Any:
        folder = cache_folder()
        if folder is None:
            return None
        sources = cache_key(self._dispatcher, signature)
        key = f"{sources} {signature} {context.codegen().magic_tuple()} {sys.version} {numba.config.BOUNDSCHECK}"
        name = f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        return caching.IndexDataCacheFile(str(folder), name, sources)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole library of implementations, which finished code does not need.
        file = self._file(signature, context)
        try:
            stored = file.load("code") if file else None
        except Exception:  # a damaged file is compiled and written again
            stored = None
        if stored is None:
            _announce_compiling()
            return None
        return numba.core.compiler.CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        file = self._file(signature, result.target_context)
        if result.library.has_dynamic_globals:
            raise AssertionError(f"{self._name} holds an address of this process, so it cannot be kept")
        try:
            if file:
                file.flush()
                file.save("code", result._reduce())
        except OSError:  # a full disk costs time at the next start, nothing more
            pass


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(function, **options, **_OPTIONS)
    source = Path(function.__code__.co_filename)
    # The cache key hashes source files, so it cannot cover a notebook's code or the closure of a user's function.
    if source.is_relative_to(PACKAGE) or (source.is_file() and not function.__closure__):
        dispatcher._cache = _Cache(dispatcher)
    return cast(Function, dispatcher)
