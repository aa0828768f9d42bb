"""Tensors with a JSON header in one safetensors file, which holds no code to run."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kgelib.errors import KgelibError
from kgelib.files import write_atomically


def write_tensors(
    path: Path, tensors: dict[str, Tensor], header: dict[str, Any], is_locked: bool = False
) -> None:
    """Write `tensors` and the JSON-serializable `header` to `path` by `write_atomically`."""
    with write_atomically(path, is_locked) as temporary_path:
        try:
            cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
            save_file(cpu_tensors, temporary_path, {"kgelib": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header that `write_tensors` wrote to `path`."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["kgelib"])
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise KgelibError(f"{path} is missing or damaged: {error}.") from None
