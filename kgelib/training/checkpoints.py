"""Checkpoints between epochs, from which a run resumes with bit-identical results."""

import hashlib
import json
import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kgelib.data.graph import Graph
from kgelib.errors import KgelibError, check_format
from kgelib.reranking.settings import RerankSettings
from kgelib.tensorfile import read_tensors, write_tensors
from kgelib.training.history import History
from kgelib.training.settings import RERANK_SETTINGS, STOPPING_SETTINGS, Settings
from kgelib.training.trainers.base import Trainer

#: Format 1 has no checksum and no commits.
FORMAT = 2
BEST_PREFIX = "best/"


def compute_fingerprint(graph: Graph, model: str, settings: RerankSettings, seed: int) -> str:
    """Return a name that is equal for runs that differ only in when they stop, or in how they rerank."""
    # A decaying learning rate ties every step to the number of epochs.
    is_decaying = isinstance(settings, Settings) and settings.final_rate < 1
    ignored = RERANK_SETTINGS | (STOPPING_SETTINGS - {"epochs"} if is_decaying else STOPPING_SETTINGS)
    values = settings.model_dump(exclude=ignored, exclude_defaults=True)
    identity = json.dumps([graph.checksum, model, values, seed], sort_keys=True)
    return f"{model}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _compute_checksum(tensors: dict[str, torch.Tensor], header: dict[str, Any]) -> int:
    """Return the CRC-32 of `header` and of each tensor's name, dtype, shape and bytes."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.detach().cpu().contiguous().numpy().data, checksum)
    return checksum


class Checkpoint:
    """The file in `directory` that holds the state of `trainer`, for the run with `fingerprint`."""

    def __init__(self, directory: Path, fingerprint: str, trainer: Trainer) -> None:
        self.path = directory / f"{fingerprint}.{trainer.state_layout}.safetensors"
        self.trainer = trainer

    def save(self, history: History) -> None:
        """Write the trainer's state and `history` to `path`, with a checksum."""
        best_weights = {BEST_PREFIX + name: value for name, value in history.best_weights.items()}
        tensors = self.trainer.state_dict() | best_weights
        header = {"format": FORMAT, "epochs": history.epochs, "commits": history.commits}
        write_tensors(self.path, tensors, header | {"crc32": _compute_checksum(tensors, header)})

    def resume_training(self) -> History:
        """Restore the trainer's saved state, if there is one, and return the run's history."""
        if not self.path.exists():
            return History()
        tensors, header = read_tensors(self.path)
        check_format(header.get("format"), FORMAT, self.path)
        damaged_error = KgelibError(f"{self.path} is damaged. Delete it to train from the first epoch.")
        has_checksum = header["format"] > 1 or "crc32" in header
        if has_checksum and header.pop("crc32", None) != _compute_checksum(tensors, header):
            raise damaged_error
        epochs = header["epochs"]
        for epoch_count in range(1, len(epochs)):
            if History(epochs[:epoch_count]).get_stop_reason(self.trainer.settings):
                raise KgelibError(
                    f"{self.path} is at epoch {len(epochs)}, and these settings stop at epoch {epoch_count}. "
                    "Train for longer, use another checkpoint directory, or delete that file."
                )
        for name, value in self.trainer.state_dict().items():
            if name not in tensors or tensors[name].shape != value.shape:
                raise damaged_error
            value.copy_(tensors[name])
        if not has_checksum:
            # The usual damage is a range of zeros, and no training leaves a whole table at zero.
            self.trainer.sync_weights()
            if not (self.trainer.model.entity.any() and self.trainer.model.relation.any()):
                raise damaged_error
        best_names = (name for name in tensors if name.startswith(BEST_PREFIX))
        best_weights = {name.removeprefix(BEST_PREFIX): tensors[name].clone() for name in best_names}
        return History(epochs, best_weights, header.get("commits", [None]))


def delete_checkpoints(directory: Path, fingerprint: str) -> None:
    """Delete the checkpoints in `directory` of the run with `fingerprint`."""
    for path in directory.glob(f"{fingerprint}.*.safetensors"):
        path.unlink()


@contextmanager
def defer_interrupt(enabled: bool) -> Iterator[threading.Event]:
    """Turn a first Ctrl-C into an event, so that the epoch can end and be saved. A second acts at once."""
    interrupted = threading.Event()
    main_thread = threading.current_thread() is threading.main_thread()
    if not (enabled and main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield interrupted
        return

    def record_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
