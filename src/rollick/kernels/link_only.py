"""Compiles a function only as far as LLVM IR, for its callers to link.

Numba would optimise it and make machine code of it, and then do both again in each caller, and in each of theirs.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _Unbuilt(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._verify_declare_only_symbols()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba ends by storing an address in the machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class LinkOnly(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _library: None, *rest: Any) -> None:
        super().__init__(typing, target, _Unbuilt(target.codegen(), "inner"), *rest)
