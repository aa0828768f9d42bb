"""The settings of a training run, and their validation."""

from math import ceil
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, SerializationInfo, ValidationError, create_model, model_serializer
from pydantic.fields import FieldInfo

from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.models import BUILT_IN_MODELS, MODELS, get_model_class
from kgelib.models.options import Count, DropoutRate, ModelOptions, Values
from kgelib.reranking.settings import PATHS_MODEL, RerankSettings

Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]


class Regime(NamedTuple):
    """The losses and optimizers that a regime supports, and its settings among those that not all have."""

    losses: tuple[str, ...]
    settings: set[str]
    optimizers: tuple[str, ...] = ("adagrad", "adam")


#: These decide only when a run ends, so a longer run can resume from a shorter one's checkpoint.
STOPPING_SETTINGS = frozenset({"epochs", "patience", "min_gain", "tolerance", "max_minutes"})
RERANK_SETTINGS = set(RerankSettings.model_fields)
_BATCHED = {"reciprocal", "batches", "batch_size"}
_MATMUL = _BATCHED | {"dropout", "mixed_precision"}
_PENALTIES = {"n3", "dura", "relation_prediction"}
REGIMES = {
    "sampled": Regime(("logistic",), _BATCHED | {"dropout", "negatives", "clip", "l2", "lazy_l2"}),
    "1-n": Regime(("softmax", "bce"), _MATMUL | {"visits", "dura", "label_smoothing"}),
    "1-x": Regime(("bce",), _MATMUL | {"negatives", "subsampling", "label_smoothing"}),
    "shared": Regime(
        ("softmax", "adversarial"),
        _MATMUL | _PENALTIES | {"negatives", "popular_share", "filter_negatives", "margin", "temperature"},
    ),
    "reinforce": Regime(("reward",), _BATCHED | {"rollouts", "entropy", "mixed_precision"}),
    "pairwise": Regime(
        ("margin",), {"margin", "corruption", "unit_entities", "strategy", "shards", "syncs"}, ("sgd",)
    ),
}
_REGIME_SPECIFIC = {*regime.settings for regime in REGIMES.values()}
#: Every built-in model's options, optional. Records list them all, with defaults for other models' options.
_UnusedOptions = create_model(
    "_UnusedOptions",
    **{
        name: (field.annotation | None, None if field.is_required() else field.default)  # type: ignore[operator]
        for model_class in BUILT_IN_MODELS.values()
        for name, field in model_class.Options.model_fields.items()
    },  # type: ignore[call-overload]
)


class Settings(RerankSettings):
    """A recipe, resolved for one model and graph. Each field but `options` is a keyword of `kgelib.train`.

    Every default disables its feature, so that a record that predates a setting remains valid.
    """

    options: ModelOptions = Field(default=ModelOptions(), exclude=True)
    """The model's hyperparameters. They are flat in `from_dict` and in `model_dump`."""
    dim: Count
    """The size of each part of an embedding. Complex-InversE has four parts, and ComplEx has two."""
    reciprocal: bool = False
    """Give each inverse relation a separate embedding, for head queries."""
    init: Literal["uniform", "unit", "xavier", "normal", "common"]
    """The initialization: uniform in ±6/√dim, that normalized to length 1, Xavier normal for each part,
    normal with deviation 0.001, or that plus 2 in a sixteenth of every entity's dimensions."""
    unit_entities: bool = False
    """Normalize every entity to length 1 after each epoch."""
    transe_epochs: Count | None = None
    """Initialize from the embeddings of TransE after this many epochs of the recipe `margin`."""

    regime: Literal["sampled", "1-n", "1-x", "shared", "pairwise", "reinforce"]
    """The training method: negative sampling, KvsAll, KvsSample, negatives shared by a batch, margin ranking
    against one negative, or REINFORCE."""
    negatives: Count | None = None
    """Negatives per triple (`sampled`, `1-x`) or per batch (`shared`, where None means all entities)."""
    batches: Count | None = None
    """The number of batches in an epoch, unless `batch_size` is set."""
    batch_size: Count | None = None
    """The number of triples or queries in a batch."""
    visits: Annotated[float, Field(ge=0, le=1)] = 0
    """A `1-n` epoch repeats a query with n answers round(n ** visits) times."""
    subsampling: bool = False
    """Weight a `1-x` triple by the inverse square root of the total answer count of its two queries."""
    popular_share: Annotated[float, Field(ge=0, lt=1)] = 0
    """The fraction of `shared` negatives that is sampled by entity frequency instead of uniformly."""
    filter_negatives: bool = False
    """Exclude a query's other training answers from its `shared` negatives."""
    corruption: Literal["uniform", "bernoulli"] = "uniform"
    """Whether a `pairwise` negative replaces the tail with probability 0.5, or with one per relation."""
    rollouts: Count = 1
    """The number of walks that `reinforce` samples for each query."""
    entropy: Weight = 0
    """The weight of the policy's entropy in the `reinforce` objective."""

    strategy: Literal["random", "average", "mini-loss", "bgd"] | None = None
    """Train by MapReduce, and merge the shards' results by random, average, mini-loss or bgd."""
    shards: Annotated[int, Field(ge=1, le=2**16)] = 1
    """The number of parts into which MapReduce divides the training triples."""
    syncs: Count = 1
    """The number of map and reduce rounds in an epoch."""

    loss: Literal["logistic", "bce", "softmax", "margin", "adversarial", "reward"]
    """Summed logistic loss, mean binary cross-entropy, mean softmax cross-entropy, summed hinge loss,
    RotatE's self-adversarial loss, or the negative mean reward."""
    margin: Positive | None = None
    """The score gap that the margin loss requires, or the distance threshold of the adversarial loss."""
    temperature: Weight = 0
    """The adversarial loss weights negatives by softmax(temperature × score)."""
    relation_prediction: Weight = 0
    """The weight of the cross-entropy of each example's relation, given its two entities."""
    clip: Positive | None = None
    """The logistic loss clips scores to ±clip."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0
    """With value s, binary targets are (1 − s)·y + 1/entities, and softmax targets spread s uniformly."""
    l2: Weight = 0
    """The weight of half the sum of all squared embeddings, added once per epoch over its batches."""
    lazy_l2: bool = False
    """Let the compiled trainer defer a row's L2 decay until the row is next used."""
    n3: Weight = 0
    """The weight of the N3 penalty: the cubed moduli of each example's three embeddings."""
    dura: Weight = 0
    """The weight of the DURA penalty: the squared norms of each example's query and answer."""
    dropout: DropoutRate = 0
    """The dropout rate of both tables once per step (`sampled`), or else of a query's entity and relation."""

    optimizer: Literal["adagrad", "adam", "sgd"]
    """The update rule."""
    learning_rate: Positive
    """The optimizer's initial step size."""
    accumulator: Weight = 0
    """The initial value of Adagrad's sum of squared gradients."""
    final_rate: Annotated[float, Field(ge=0, le=1)] = 1
    """The learning rate decays linearly, epoch by epoch, towards this fraction of `learning_rate`."""
    mixed_precision: bool = False
    """Approximate training's matmuls where that is faster: bfloat16, or int16 with sampled gradients."""

    epochs: Count
    """The maximum number of epochs."""
    validate_every: Count
    """The number of epochs between validations. The last epoch is validated too, and the best is returned."""
    patience: Count | None = None
    """Stop once this many validations have raised the best MRR by no more than `min_gain`."""
    min_gain: Weight = 0
    """The MRR improvement that `patience` validations must exceed."""
    tolerance: Positive | None = None
    """Stop once an epoch changes the loss by no more than this fraction."""
    max_minutes: Positive | None = None
    """Stop after the epoch that exceeds this training time."""
    valid_sample: Count | None = None
    """The maximum number of triples in a validation."""
    test_sample: Count | None = None
    """The maximum number of triples for the test metrics in the record."""

    @classmethod
    def from_dict(cls, values: Values, model: str) -> Self:
        """Validate flat settings for a model.

        Args:
            values: Training settings and the model's options, by name.
            model: The model's name in `kgelib.MODELS`.

        Raises:
            KgelibError: If a setting is unknown, missing or invalid, or has no effect on the model or regime.
        """
        options_class = get_model_class(model).Options
        option_names, training_names = set(options_class.model_fields), set(cls.model_fields) - {"options"}
        if conflicts := option_names & training_names:
            raise KgelibError(f"The option {min(conflicts)!r} of {model} is a training setting. Rename it.")
        unused = {name: value for name, value in values.items() if name not in option_names | training_names}
        for name in sorted(unused.keys() - _UnusedOptions.model_fields.keys()):
            raise create_unknown_name_error("setting", name, [*training_names, *option_names])
        unused = _validate_values(_UnusedOptions, unused, model).model_dump(exclude_defaults=True)
        for name, value in unused.items():
            raise KgelibError(f"{name}={value} has no effect on {model}, which has no such option.")
        options = _validate_values(options_class, values, model)
        settings = _validate_values(cls, values | {"options": options}, model)
        if not settings.rerank:
            for name, value in settings.model_dump(include=RERANK_SETTINGS, exclude_defaults=True).items():
                raise KgelibError(f"{name}={value} has no effect without rerank=True.")
        settings._check_regime()
        settings._check_model(model)
        return settings

    @model_serializer(mode="wrap")
    def _flatten_options(self, serialize: Any, info: SerializationInfo) -> Any:
        options = _UnusedOptions().model_dump(exclude_defaults=info.exclude_defaults)
        options |= self.options.model_dump(mode="json", exclude_defaults=info.exclude_defaults)
        included, excluded = options if info.include is None else info.include, info.exclude or ()
        return serialize(self) | {k: v for k, v in options.items() if k in included and k not in excluded}

    def _check_regime(self) -> None:
        """Raise `KgelibError` for a setting that the regime needs and lacks, or would ignore."""
        losses, supported, optimizers = REGIMES[self.regime]
        regime = f"The regime {self.regime!r}"
        if self.loss not in losses:
            raise KgelibError(f"{regime} takes the loss {' or '.join(map(repr, losses))}.")
        unused = self.model_dump(include=_REGIME_SPECIFIC - supported, exclude_defaults=True)
        for name, value in unused.items():
            raise KgelibError(f"{name}={value} has no effect in the regime {self.regime!r}.")
        if self.regime in ("sampled", "1-x") and not self.negatives:
            raise KgelibError(f"{regime} needs a number of negatives.")
        if self.loss in ("adversarial", "margin") and not self.margin:
            raise KgelibError(f"The loss {self.loss!r} needs a margin.")
        if self.loss == "softmax" and (self.margin or self.temperature):
            raise KgelibError("margin and temperature have no effect on the loss 'softmax'. Set None and 0.")
        if self.regime == "reinforce" and self.rollouts < 2:
            raise KgelibError(f"{regime} compares a query's rollouts, and needs at least 2.")
        if not self.strategy and max(self.shards, self.syncs) > 1:
            raise KgelibError("shards and syncs need a strategy: 'random', 'average', 'mini-loss' or 'bgd'.")
        if self.optimizer not in (optimizers := ("sgd", "adagrad") if self.strategy == "bgd" else optimizers):
            raise KgelibError(f"{regime} takes the optimizer {' or '.join(map(repr, optimizers))} here.")

    def _check_model(self, model: str) -> None:
        """Raise `KgelibError` for a setting that needs a capability that `model` does not declare."""
        model_class = get_model_class(model)
        if (self.regime == "reinforce") != model_class.is_path_based:
            raise KgelibError("Path-based models train in the regime 'reinforce', and no other model does.")
        if model_class.requires_reciprocal and (self.regime == "sampled" or not self.reciprocal):
            regimes = "" if model_class.is_path_based else ", and the regime '1-n', '1-x' or 'shared'"
            raise KgelibError(f"{model} needs reciprocal relations{regimes}.")
        if self.transe_epochs and not model_class.starts_from_transe:
            raise KgelibError(f"transe_epochs has no effect on {model}, which holds no translations.")
        if self.dura and not model_class.has_dot_product_score:
            raise KgelibError(f"dura needs a model whose score is a dot product, and {model}'s is not.")
        if self.relation_prediction and not (model_class.has_relation_query and self.reciprocal):
            raise KgelibError(
                "relation_prediction needs reciprocal relations and a bilinear model or TransE."
            )

    def get_structure(self) -> Values:
        """Return the settings that fix the shapes and the meaning of the weights."""
        structural_options = self.options.model_dump(exclude=set(self.options.adjustable))
        return {"dim": self.dim, "reciprocal": self.reciprocal} | structural_options

    def get_learning_rate(self, epoch: int) -> float:
        """Return the learning rate of `epoch`, counted from 1."""
        return self.learning_rate * (1 - (1 - self.final_rate) * (epoch - 1) / self.epochs)

    def get_batch_size(self, example_count: int) -> int:
        """Return the batch size for an epoch of `example_count` examples."""
        if self.regime == "pairwise":
            return 1
        return self.batch_size or ceil(example_count / (self.batches or 1))


def parse_settings(values: Values, model: str) -> RerankSettings:
    """Validate flat `values` as the `Settings` of `model`, or as those of the reranker alone for "paths"."""
    if model != PATHS_MODEL:
        return Settings.from_dict(values, model)
    for name in sorted(values.keys() - RERANK_SETTINGS):
        raise create_unknown_name_error(f"setting for {model}", name, RERANK_SETTINGS)
    if not (settings := _validate_values(RerankSettings, values, model)).rerank:
        raise KgelibError(f"{model} is the reranker alone, and needs rerank=True.")
    return settings


def _validate_values[T: BaseModel](schema: type[T], values: Values, model: str) -> T:
    """Build `schema` from its fields in `values`, or raise a `KgelibError` about the run of `model`."""
    try:
        return schema(**{name: values[name] for name in schema.model_fields if name in values})
    except ValidationError as error:
        problems = error.errors()
    if missing := [str(problem["loc"][0]) for problem in problems if problem["type"] == "missing"]:
        raise KgelibError(f"{model} needs {' and '.join(missing)}, which this recipe does not set.")
    messages = (f"{(p['loc'] or ['options'])[0]}={p['input']!r}: {p['msg']}" for p in problems)
    raise KgelibError(f"Bad setting {'; '.join(messages)}.")


def adapt_to_regime(values: Values, regime: str) -> Values:
    """Return a recipe's `values` without those that `regime` would reject."""
    if not isinstance(regime, str) or regime not in REGIMES:
        raise create_unknown_name_error("regime", regime, REGIMES)
    losses, supported, optimizers = REGIMES[regime]
    adapted = {name: value for name, value in values.items() if name not in _REGIME_SPECIFIC - supported}
    for name, choices in ("loss", losses), ("optimizer", optimizers):
        adapted[name] = values[name] if values[name] in choices else choices[0]
    return adapted


def list_setting_fields() -> dict[str, FieldInfo]:
    """Return the field of every flat setting: the training settings, then all registered models' options."""
    fields = {name: field for name, field in Settings.model_fields.items() if name != "options"}
    for model_class in MODELS.values():
        for name, field in model_class.Options.model_fields.items():
            previous = fields.setdefault(name, field).description or ""
            if (field.description or "") not in previous:
                fields[name] = Field(description=f"{previous} {field.description}")
                fields[name].annotation = field.annotation
    return fields
