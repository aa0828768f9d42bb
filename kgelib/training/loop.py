"""The training loop: epochs, validation, early stopping and checkpoints."""

import sys
from math import isfinite
from time import perf_counter

import numpy as np
import torch
from tqdm import tqdm

from kgelib.data.graph import Ids
from kgelib.data.query_index import QueryIndex
from kgelib.errors import KgelibError
from kgelib.evaluation.metrics import compute_metrics
from kgelib.evaluation.ranking import compute_rank_counts
from kgelib.training.checkpoints import Checkpoint, defer_interrupt
from kgelib.training.history import History
from kgelib.training.trainers.base import Trainer

CHECKPOINT_SECONDS = 60
_DIVERGED = (
    "Training diverged in epoch {}: the loss or a weight is NaN or infinite. Try a lower learning_rate."
)


def fit(
    trainer: Trainer,
    valid: Ids,
    known: QueryIndex,
    seed: int,
    checkpoint: Checkpoint | None,
    progress: bool | None,
    commit: str | None = None,
) -> History:
    """Train until a stopping rule applies, ranking `valid` with the answers in `known` filtered out.

    The model keeps its last weights; the returned history has the best, and `commit` among its commits.
    """
    model, settings = trainer.model, trainer.settings
    history = checkpoint.resume_training() if checkpoint else History()
    history.commits = list(dict.fromkeys([*history.commits, commit]))
    saved_at = perf_counter()
    latest_metrics: dict[str, float] = {}

    def validate_model() -> None:
        trainer.sync_weights()
        if len(valid) and "valid_mrr" not in history.epochs[-1]:
            ranks = compute_rank_counts(model, valid, known).compute_ranks()
            history.record_validation(compute_metrics(ranks)["mrr"], model)

    disable = not (is_interactive() if progress is None else progress)
    bar = tqdm(None, model.title, settings.epochs, initial=len(history.epochs), unit="epoch", disable=disable)
    with bar, defer_interrupt(checkpoint is not None) as interrupted:
        while not history.get_stop_reason(settings):
            entry = run_epoch(trainer, len(history.epochs) + 1, seed)
            history.epochs.append(entry)
            if len(history.epochs) % settings.validate_every == 0:
                validate_model()
            latest_metrics |= {key: entry[key] for key in ("loss", "valid_mrr") if key in entry}
            bar.set_postfix(latest_metrics, refresh=False)
            bar.update()
            save_is_due = perf_counter() - saved_at >= CHECKPOINT_SECONDS
            if checkpoint and (save_is_due or interrupted.is_set() or history.get_stop_reason(settings)):
                checkpoint.save(history)
                saved_at = perf_counter()
            if interrupted.is_set():
                raise KeyboardInterrupt
    history.stop_reason = history.get_stop_reason(settings)
    # After the last checkpoint, so that a longer run resumed from it never sees this extra validation.
    validate_model()
    if not all(parameter.sum().isfinite() for parameter in model.parameters()):
        raise KgelibError(_DIVERGED.format(len(history.epochs)))
    return history


def is_interactive() -> bool:
    """Return whether standard error goes to a terminal or a notebook."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


def run_epoch(trainer: Trainer, epoch: int, seed: int) -> dict[str, float]:
    """Train one epoch, seeded by `seed` and `epoch` so that a checkpoint needs no random state."""
    start = perf_counter()
    rng = np.random.default_rng([seed, epoch])
    device = trainer.model.entity.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(rng.integers(2**62))
        trainer.learning_rate = trainer.settings.get_learning_rate(epoch)
        loss = trainer.train_epoch(rng)
    if not isfinite(loss):
        raise KgelibError(_DIVERGED.format(epoch))
    return {"epoch": epoch, "loss": float(f"{loss:.6g}"), "seconds": round(perf_counter() - start, 4)}
