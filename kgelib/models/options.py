"""The declarations of a model: its hyperparameters and its recipes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, le=2**48)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
#: Flat settings by name, or the statistics that `Graph.stats` returns.
Values = dict[str, Any]


class ModelOptions(BaseModel):
    """Base class of a model's hyperparameters. Each pydantic field is a keyword of `kgelib.train`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
    #: The options that `kgelib.update` may change, because the weights keep their shapes and meaning.
    adjustable: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Recipes:
    """The recipes that a model supports, and how it departs from their generic values.

    Args:
        fast: Settings and options that replace those of the recipe `fast`.
        names: The supported recipes. A name with no generic recipe starts from the values of `fast`.
        default: The recipe that is used when none is named.
        epoch_scale: Multiplies the epochs of `fast`.
        score_cost: The cost of a score relative to a dot product, which sizes the validation sample.
        best_n3_scale: Multiplies the N3 weight that the recipe `best` chooses.
        customize: Maps (recipe name, values, graph statistics, the user's overrides) to the final values.
    """

    fast: Values = field(default_factory=dict)
    names: tuple[str, ...] = ("fast", "paper", "paper-1n", "margin")
    default: str = "fast"
    epoch_scale: float = 1
    score_cost: float = 1
    best_n3_scale: float = 1
    customize: Callable[[str, Values, Values, Values], Values] | None = None


def is_sparse(statistics: Values) -> bool:
    """Return whether the graph with these `statistics` has under 10 training triples per entity."""
    return statistics["train"] < 10 * statistics["entities"]


def is_freebase(statistics: Values) -> bool:
    """Return whether `statistics` are those of FB15k or FB15k-237, for which papers give separate values."""
    return statistics["name"] in ("fb15k", "fb15k-237")
