"""An on-disk cache of compiled kernels that is invalidated when any file of their package changes."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba import njit
from numba.core.caching import FunctionCache


@cache
def _compute_digest(directory: Path) -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))).hexdigest()[:8]


class _LockedCache(FunctionCache):
    """numba numbers a kernel's cache files, so two processes could give two signatures the same number."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with FileLock(Path(self.cache_path, "index.lock")):
            super().save_overload(signature, compiled)


def compile_cached(**options: Any) -> Callable[..., Any]:
    """Return a decorator that compiles a kernel with numba's `options`, releasing the GIL."""

    def compile_kernel(function: Callable[..., Any]) -> Any:
        # numba tracks only a kernel's own file, and keys the cache by name: add a digest of all files.
        function.__qualname__ += f"_{_compute_digest(Path(function.__code__.co_filename).parent)}"
        dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        with suppress(RuntimeError):  # no cache directory is writable, so each process compiles
            dispatcher._cache = _LockedCache(function)
        return dispatcher

    return compile_kernel
