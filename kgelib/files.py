"""File writes that survive a killed process, a full disk and concurrent writers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

lazy from filelock import FileLock

from kgelib.errors import KgelibError


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock for writing `path`, and raise an OSError as a KgelibError."""
    lock_file = path.with_name(f".{path.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_file):
            try:
                yield
            finally:
                # filelock retries if the file that it locked has been unlinked. Windows unlinks on release.
                with suppress(OSError):
                    lock_file.unlink()
    except OSError as error:
        raise KgelibError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def write_atomically(path: Path, is_locked: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    Writers of `path` take turns under its lock, unless the caller `is_locked` by another `lock_path`.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    with nullcontext() if is_locked else lock_path(path):
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
