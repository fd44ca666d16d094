"""Compiling inner loops with numba, with a cache on disk that never goes stale. Workers do not import this."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Use as `@kernel`, or as `@kernel(fastmath=True)` with options of `numba.njit`. Kernels release the GIL.

    Machine code holds copies of the kernels that it calls and the constants that it reads, yet numba watches only the
    kernel's own file. So we add a digest of every file that these can come from to the name that it is cached under.
    """
    if function is None:
        return partial(kernel, **options)
    function.__qualname__ += f"_{_digest(function.__module__)}"
    # For a user without a home, numba would make a folder called "~" in the working one.
    has_place = bool(os.environ.get("NUMBA_CACHE_DIR")) or os.path.expanduser("~") != "~"
    try:
        return numba.njit(function, cache=has_place, nogil=True, **options)
    except RuntimeError:  # numba found no folder that it may write to, so each process compiles for itself.
        return numba.njit(function, nogil=True, **options)


@cache
def _digest(module: str) -> str:
    """Of the module's source, and of all that it imports, directly or not, from its own package or from this one."""
    packages = {name.partition(".")[0] for name in (module, __name__)}
    modules = [module]
    for importer in modules:  # The list grows as we go.
        modules += [name for name in _imports(importer) if name.partition(".")[0] in packages and name not in modules]
    return hashlib.sha256(b"".join(map(_source, sorted(modules)))).hexdigest()[:12]


@cache
def _imports(module: str) -> set[str]:
    """The modules that the top level of this one has imported."""
    names: set[str] = set()
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            written = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(written, sys.modules[module].__package__)
            names |= {origin, *(f"{origin}.{alias.name}" for alias in statement.names)}
    return {name for name in names if name in sys.modules}


@cache
def _source(module: str) -> bytes:
    path = Path(getattr(sys.modules[module], "__file__", None) or "")
    return path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
