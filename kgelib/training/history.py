"""A run's epochs and best weights so far, and its stopping rules."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kgelib.models.base import Model
from kgelib.training.settings import Settings


@dataclass
class History:
    """The epochs of a run so far, and the weights of the best one."""

    #: For each epoch: `epoch`, `loss`, `seconds`, and `valid_mrr` if it was validated.
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    #: The commits that the run has trained under, oldest first. None stands for an unknown commit.
    commits: list[str | None] = field(default_factory=list)
    #: The stop reason, once the run has ended.
    stop_reason: str | None = None

    @property
    def validations(self) -> list[dict[str, Any]]:
        return [entry for entry in self.epochs if "valid_mrr" in entry]

    @property
    def best_epoch(self) -> int:
        """The first epoch with the best validation MRR; with no validation, the last."""
        last = {"epoch": len(self.epochs)}
        return max(self.validations, key=lambda entry: entry["valid_mrr"], default=last)["epoch"]

    def record_validation(self, mrr: float, model: Model) -> None:
        """Store `mrr` with the last epoch, and copy the weights of `model` if it is the best so far."""
        self.epochs[-1]["valid_mrr"] = mrr
        if self.best_epoch == len(self.epochs):
            self.best_weights = {}  # free the old copy before allocating the new one
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}

    def get_stop_reason(self, settings: Settings) -> str | None:
        """Return the stopping rule of `settings` that applies now, or None if training continues."""
        mrrs = [entry["valid_mrr"] for entry in self.validations]
        earlier = mrrs[: -settings.patience] if settings.patience else []
        if earlier and max(mrrs) - max(earlier) <= settings.min_gain:
            return "patience"
        if settings.tolerance and len(self.epochs) > 1:
            before, after = (entry["loss"] for entry in self.epochs[-2:])
            if abs(after - before) <= settings.tolerance * before:
                return "tolerance"
        if len(self.epochs) >= settings.epochs:
            return "epochs"
        if settings.max_minutes and sum(e["seconds"] for e in self.epochs) >= 60 * settings.max_minutes:
            return "time"
        return None
