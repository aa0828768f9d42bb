"""Opening plain files, compressed files and archive members, with a limit on their expansion."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Buffer, Iterable, Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from kgelib.errors import KgelibError

#: Input may expand to this many bytes plus MAX_EXPANSION times its size on disk.
EXPANSION_ALLOWANCE = 64 << 20
MAX_EXPANSION = 200
MAX_TRIPLES = 200_000_000
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.\w+)?|tgz|tbz2|txz|tzst)$", re.IGNORECASE)
_CODECS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd, ".zstd": zstd}
_READ_ERRORS = (
    *(OSError, EOFError, LookupError, SyntaxError, ValueError, RuntimeError, pa.ArrowException),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError),
)


@dataclass(frozen=True)
class InputFile:
    """The file at `path`, or the `member` of the open `archive` at `path`."""

    path: Path
    member: str = ""
    archive: zipfile.ZipFile | tarfile.TarFile | None = None

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def logical_path(self) -> PurePosixPath:
        """The path in lower case, without a compression suffix."""
        path = PurePosixPath(self.path.as_posix().lower(), self.member.lower())
        return path.with_suffix("") if path.suffix in _CODECS else path

    def check_expansion(self, byte_count: int, compressed_byte_count: int | None = None) -> None:
        """Raise if `byte_count` is over the limit for `compressed_byte_count` (default: the file size)."""
        size = self.path.stat().st_size if compressed_byte_count is None else compressed_byte_count
        if byte_count > EXPANSION_ALLOWANCE + MAX_EXPANSION * size:
            raise KgelibError(
                f"{self} expands past the limit of {EXPANSION_ALLOWANCE >> 20} MiB plus "
                f"{MAX_EXPANSION} times its size. If you trust it, save it as an uncompressed TSV file."
            )

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """Yield the decompressed bytes. Errors in reading or parsing them become a `KgelibError`."""
        with translate_errors(self), ExitStack() as stack:
            stream: Any
            if isinstance(self.archive, tarfile.TarFile):
                stream = self.archive.extractfile(self.member)
            else:
                stream = self.archive.open(self.member) if self.archive else self.path.open("rb")
            stack.enter_context(stream)
            if codec := _CODECS.get(Path(str(self)).suffix.lower()):
                decompressed = stack.enter_context(codec.open(stream))
                stream = io.BufferedReader(_LimitedStream(decompressed, stream, self), 1 << 16)
            yield stream


class BatchCollector:
    """Accumulates the Arrow batches decoded from `file`, within the limits on rows and bytes."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.row_count, self.byte_count = file, 0, 0
        self.batches: list[Any] = []

    def append_batch(self, batch: Any) -> None:
        self.batches.append(batch)
        self.row_count += len(batch)
        self.byte_count += batch.nbytes
        if self.file.path.is_file():  # a pipe has no size
            self.file.check_expansion(self.byte_count)
        if self.row_count > MAX_TRIPLES:
            raise KgelibError(f"{self.file} is over the limit of {MAX_TRIPLES:,} triples.")

    def collect_batches(self, remaining: Iterable[Any] = ()) -> list[Any]:
        """Append the `remaining` batches and return all of them; raise if they have no rows."""
        for batch in remaining:
            self.append_batch(batch)
        if not self.row_count:
            raise KgelibError(f"{self.file} holds no triples between entities.")
        return self.batches


@dataclass
class _LimitedStream(io.RawIOBase):
    """The `decompressed` bytes of `file`, checked against the `compressed` bytes consumed so far."""

    decompressed: io.BufferedIOBase
    compressed: IO[bytes]
    file: InputFile
    byte_count: int = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        self.byte_count += (size := self.decompressed.readinto(buffer))
        on_disk = self.compressed.seekable() and not self.file.archive
        self.file.check_expansion(self.byte_count, self.compressed.tell() if on_disk else None)
        return size


@contextmanager
def open_archive(file: InputFile) -> Iterator[list[InputFile]]:
    """Yield the regular files in the zip or tar archive `file`, except hidden ones. Nothing is extracted."""
    archive: zipfile.ZipFile | tarfile.TarFile
    files, byte_count = [], 0
    with translate_errors(file):
        if file.path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(file.path)
            members = ((info.filename, info.file_size, not info.is_dir()) for info in archive.infolist())
        else:
            archive = tarfile.TarFile.open(file.path)
            members = ((info.name, info.size + tarfile.BLOCKSIZE, info.isfile()) for info in archive)
        with archive:
            for name, size, is_file in members:
                file.check_expansion(byte_count := byte_count + size)
                if is_file and not PurePosixPath(name).name.startswith("."):
                    files.append(InputFile(file.path, name, archive))
            yield sorted(files, key=str)


@contextmanager
def translate_errors(file: InputFile) -> Iterator[None]:
    """Convert the errors that libraries raise for an unreadable `file` into a one-line `KgelibError`."""
    try:
        yield
    except UnicodeError as error:
        raise KgelibError(f"{file} is not text in the given `encoding`: {error}.") from error
    except _READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or getattr(error, "msg", None) or str(error)
        raise KgelibError(f"Cannot read {file}: {' '.join(cause.split()).rstrip('.')}.") from error
