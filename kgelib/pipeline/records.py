"""Run records on disk: a JSON file, with the test ranks compressed beside it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from kgelib.errors import KgelibError, check_format
from kgelib.evaluation.metrics import Ranks
from kgelib.files import write_atomically

FORMAT = 1
Record = dict[str, Any]


def write_record(path: Path, record: Record, arrays: dict[str, Any] | None = None) -> None:
    """Write `arrays` to the .npz beside `path`, then `record` to `path`, which marks the run as complete."""
    if arrays:
        with write_atomically(path.with_suffix(".npz")) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.items())
    with write_atomically(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_record(path: Path) -> Record:
    """Return the record at `path`; raise KgelibError if it is unreadable or has a newer format."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise KgelibError(f"Cannot read the record {path}: {error}.") from None
    check_format(record.get("format"), FORMAT, path)
    return record


def read_arrays(path: Path) -> dict[str, Ranks]:
    """Return the arrays beside the record `path`: a run's test ranks at its `best` and `last` checkpoints."""
    with np.load(path.with_suffix(".npz")) as arrays:
        return dict(arrays)
