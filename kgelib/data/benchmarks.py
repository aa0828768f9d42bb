"""The published files of the benchmarks, and their verified download."""

import csv
import hashlib
import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

lazy import pooch

from kgelib.errors import KgelibError

DOWNLOAD_ATTEMPTS = 3


@dataclass(frozen=True)
class BenchmarkFile:
    """One file of a benchmark: its name, its checksum and where it is published."""

    dataset: str
    file: str
    sha256: str
    url: str


_CSV = files("kgelib.data").joinpath("benchmarks.csv").read_text(encoding="utf-8")
_FILES = [BenchmarkFile(**row) for row in csv.DictReader(_CSV.splitlines())]
#: The files of each benchmark, by its name.
BENCHMARKS = {f.dataset: [other for other in _FILES if other.dataset == f.dataset] for f in _FILES}
_TITLES = "FB15k WN18 FB15k-237 WN18RR Kinship UMLS CoDEx-S WN11 FB13 NELL-995 YAGO3-10".split()  # noqa: SIM905
_TITLES += [
    f"{base}-v{n}{end}" for base in ("FB237", "WN18RR", "NELL") for n in (1, 2) for end in ("", "-ind")
]
#: The display name of each benchmark.
TITLES = {title.lower(): title for title in _TITLES}


def fetch_benchmark_files(name: str) -> list[Path]:
    """Return the verified files of benchmark `name`, from KGELIB_DATA or else the download cache."""
    root = os.environ.get("KGELIB_DATA")
    return [_verify_file(file, Path(root)) if root else _download_file(file) for file in BENCHMARKS[name]]


def _verify_file(source: BenchmarkFile, data_directory: Path) -> Path:
    """Return the path of `source` under `data_directory`, after comparing its checksum."""
    path = data_directory.expanduser() / source.dataset / source.file
    hint = f"Save {source.url} there, or unset KGELIB_DATA."
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise KgelibError(f"Cannot read {path}: {error.strerror}. {hint}") from error
    if digest != source.sha256:
        raise KgelibError(f"{path} differs from the published file. {hint}")
    return path


def _download_file(source: BenchmarkFile) -> Path:
    """Return the cached path of `source`, downloading it with retries if it is absent or corrupt."""
    cache = pooch.os_cache("kgelib") / source.dataset
    registry, urls = {source.file: f"sha256:{source.sha256}"}, {source.file: source.url}
    try:
        return Path(pooch.Pooch(cache, "", registry, urls, DOWNLOAD_ATTEMPTS - 1).fetch(source.file))
    except (OSError, ValueError) as error:
        if (response := getattr(error, "response", None)) is not None:
            cause = f"HTTP {response.status_code} {response.reason}"
        else:
            cause = str(error) if isinstance(error, OSError) else "its checksum is wrong"
        raise KgelibError(
            f"Cannot download {source.url} into {cache} ({cause}). Try again, or set KGELIB_DATA to a "
            f"directory that holds {source.dataset}/{source.file}."
        ) from error
