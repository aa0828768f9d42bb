"""ConvE and InteractE: one network, with different default options."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import batch_norm, pad

from kgelib.kernels import sparse_linear
from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.gather import gather_and_cast
from kgelib.kernels.matmul import compute_dot_products, get_matmul_dtype
from kgelib.kernels.relu_dropout import apply_relu_dropout
from kgelib.models import reshaping
from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Count, DropoutRate, ModelOptions, Recipes, Values, is_freebase, is_sparse

#: A band has about this many features, so that a batch of bands stays in cache.
BAND_FEATURES = 4096
#: The batch size of the network outside training.
QUERIES_PER_CHUNK = 128
MOMENTUM, EPSILON = 0.1, 1e-5
#: The training settings of ConvE's authors.
_PAPER_VALUES: Values = {
    "dim": 200,
    "reciprocal": True,
    "init": "xavier",
    "input_dropout": 0.2,
    "channel_dropout": 0.2,
    "hidden_dropout": 0.3,
    "regime": "1-n",
    "batch_size": 128,
    "loss": "bce",
    "label_smoothing": 0.1,
    "optimizer": "adam",
    "learning_rate": 0.003,
    "mixed_precision": True,
    "epochs": 1000,
    "validate_every": 5,
}
#: The layers of InteractE's authors for FB15k-237.
_INTERACTE_LAYERS: Values = {"filters": 96, "kernel": 9, "permutations": 1}
_INTERACTE_LAYERS |= {"reshaping": "chequer", "padding": "circular"}


def _create_network_recipe(
    layers: Values, recipe: str, values: Values, statistics: Values, overrides: Values
) -> Values:
    """Return the values of `recipe`, with the options `layers`. Only `softmax` uses the generic `values`."""
    if recipe == "softmax":  # the generic `fast`, which learns sooner where there are many entities
        dropouts = {"input_dropout": 0.1, "channel_dropout": 0.1, "hidden_dropout": 0.1}
        return values | layers | dropouts | {"dim": 200, "init": "xavier", "n3": 0, "validate_every": 1}
    values = _PAPER_VALUES | layers
    if recipe == "paper":
        return values
    values |= {"final_rate": 0, "epochs": 60, "validate_every": 6, "valid_sample": 5000}
    batch_size = max(16, statistics["train"] // 64)
    if recipe == "fast":
        return values | {"batch_size": min(128, batch_size)}
    # In `best`, a softmax learns much sooner than binary cross-entropy, and DURA limits overfitting.
    return values | {
        "filters": 32,
        "input_dropout": 0.2 if is_sparse(statistics) else 0.3,
        "channel_dropout": 0.1,
        "hidden_dropout": 0.2,
        "loss": "softmax",
        "visits": 0.7,
        "dura": 0.04 if is_sparse(statistics) else 0.02,
        "batch_size": min(512, batch_size),
        "learning_rate": 0.004,
        "epochs": 32 if is_sparse(statistics) else 24,
        "validate_every": 2,
    }


def _create_interacte_recipe(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return InteractE's values of `recipe`. Only `paper` depends on the graph's name."""
    layers = _INTERACTE_LAYERS | {"channel_dropout": 0.5, "hidden_dropout": 0.5}
    if recipe != "paper":
        return _create_network_recipe(layers, recipe, values, statistics, overrides)
    values = _PAPER_VALUES | _INTERACTE_LAYERS | {"epochs": 500, "validate_every": 1}
    if is_freebase(statistics):
        return values | layers | {"regime": "1-x", "negatives": 1000, "learning_rate": 0.0001}
    if statistics["name"] == "yago3-10":
        return values | {"learning_rate": 0.0001, "permutations": 2, "filters": 64, "kernel": 7}
    return values | {"batch_size": 256, "learning_rate": 0.001, "permutations": 4, "kernel": 11}


class Band(NamedTuple):
    """The inputs for computing some rows of one image's feature maps."""

    #: Indexed by (cell, query), followed by a row of zeros for padding and a row of ones for the shift.
    image: Tensor
    #: Each filter's weights and then its shift, in the matmul dtype.
    filters: Tensor
    #: For each output position, the rows of `image` that a filter reads.
    cells: Tensor
    #: The factors of channel dropout, indexed by (filter, query).
    dropout_mask: Tensor | None


def project_band(band: Band, linear: Tensor, compiled: bool) -> Tensor:
    """Apply convolution, channel dropout and ReLU to `band`, then its rows `linear` of the linear layer."""
    image, filters, cells, mask = band
    if compiled and torch.is_grad_enabled():  # gradients accumulate much faster over contiguous rows
        windows = gather_and_cast(image, cells.flatten(), filters.dtype).view(*cells.shape, -1)
        features = torch.bmm(filters.expand(len(cells), -1, -1), windows)
        if mask is not None and sparse_linear.supports_weights(linear):
            return sparse_linear.apply_relu_dropout_linear(features, mask, linear)
        features = features.relu_() if mask is None else apply_relu_dropout(features, mask)
        return features.flatten(0, 1).T @ linear
    windows = image.T.contiguous().index_select(1, cells.flatten()).to(filters.dtype)
    features = compute_dot_products(windows.view(-1, cells.shape[1]), filters)
    features = features.view(len(windows), len(cells), -1)
    features = features if mask is None else features * mask.T[:, None]
    return compute_dot_products(features.relu_().flatten(1), linear.T)


class Convolutional(Model):
    """An entity's last component is its bias and a query's is 1, so that a score is a dot product."""

    requires_reciprocal = True
    supports_any_dim = False

    class Options(ModelOptions):
        adjustable = ("input_dropout", "channel_dropout", "hidden_dropout")
        filters: Count
        """The number of convolution filters."""
        kernel: Count
        """The side length of a filter."""
        permutations: Annotated[int, Field(ge=0, le=2**48)] = 0
        """The number of images, each a different shuffle of the embeddings. 0 gives one, unshuffled."""
        reshaping: Literal["stack", "alternate", "chequer"] = "stack"
        """Whether the entity and the relation fill halves, alternate stripes or alternate cells."""
        stripe: Count = 1
        """The number of rows in a stripe of the reshaping `alternate`."""
        padding: Literal["none", "zero", "circular"] = "none"
        """The padding of the convolution."""
        input_dropout: DropoutRate = 0
        """The dropout rate of the images' cells."""
        channel_dropout: DropoutRate = 0
        """The dropout rate of entire feature maps."""
        hidden_dropout: DropoutRate = 0
        """The dropout rate after the linear layer of ConvE and InteractE."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        options, side = config.options, reshaping.get_image_side(config.dim)
        image_count = max(options.permutations, 1)
        output_side = reshaping.get_output_side(side, options.kernel, options.padding)
        #: For each cell of each image, its index in the concatenated entity and relation.
        self.layout = nn.Buffer(torch.zeros(image_count, side, side, dtype=torch.int64))
        self.entity = nn.Parameter(torch.empty(config.entity_count, config.dim + 1))
        self.image_norm = nn.BatchNorm2d(image_count)
        self.filters = nn.Parameter(torch.empty(options.filters, options.kernel, options.kernel))
        self.feature_scale = nn.Parameter(torch.ones(image_count, options.filters))
        self.feature_shift = nn.Parameter(torch.zeros(image_count, options.filters))
        self.feature_mean = nn.Buffer(torch.zeros(image_count, options.filters))
        self.feature_variance = nn.Buffer(torch.ones(image_count, options.filters))
        #: Its rows are ordered by image, row, column and filter.
        self.linear = nn.Parameter(torch.empty(image_count * output_side**2 * options.filters, config.dim))
        self.linear_bias = nn.Parameter(torch.zeros(config.dim))
        self.hidden_norm = nn.BatchNorm1d(config.dim)
        #: A trainer may set this to replace `_project_bands`.
        self.projector: Callable[[list[Band]], Tensor] | None = None
        if self.entity.is_meta:  # the index arrays below would take real memory
            return
        self.relation_mask = reshaping.get_relation_mask(side, options.reshaping, options.stripe)
        taps = reshaping.get_kernel_taps(side, options.kernel, options.padding)
        self.taps = nn.Buffer(torch.tensor(taps, dtype=torch.float32), persistent=False)
        cells = torch.tensor(reshaping.get_window_indices(side, options.kernel, options.padding))
        self.cells = nn.Buffer(pad(cells, (0, 1), value=side**2 + 1), persistent=False)
        band_count = min(max(2, ceil(output_side**2 * options.filters / BAND_FEATURES)), output_side)
        self.band_sizes = [len(rows) * output_side for rows in np.array_split(range(output_side), band_count)]
        self.band_features = [size * options.filters for size in self.band_sizes] * image_count

    @property
    def embeddings(self) -> Tensor:
        """The entity vectors without their bias, shape (entity_count, dim)."""
        return self.entity[:, :-1]

    @property
    def query_flops(self) -> int:
        return len(self.linear) * (self.config.dim + self.config.options.kernel**2)

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        return 2 * query_count * len(self.linear)

    def reset_parameters(self, generator: torch.Generator) -> None:
        dim, relation_mask = self.config.dim, torch.from_numpy(self.relation_mask)
        self.entity[:, -1] = 0
        nn.init.xavier_normal_(self.filters[:, None], generator=generator)
        for weights in self.linear, self.linear_bias:
            weights.uniform_(-(len(self.linear) ** -0.5), len(self.linear) ** -0.5, generator=generator)
        for image in self.layout:
            for start, mask in (0, ~relation_mask), (dim, relation_mask):
                order = torch.randperm(dim, generator=generator)
                image[mask] = start + (order if self.config.options.permutations else torch.arange(dim))

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        pairs = torch.cat(torch.broadcast_tensors(head[..., :-1], relation), -1)
        rows = pairs.reshape(-1, pairs.shape[-1])
        chunks = [rows] if self.training else rows.split(QUERIES_PER_CHUNK)
        hidden = torch.cat([self._run_network(chunk) if len(chunk) else chunk[:, ::2] for chunk in chunks])
        return pad(hidden, (0, 1), value=1).view(*pairs.shape[:-1], self.config.dim + 1)

    def _run_network(self, pairs: Tensor) -> Tensor:
        """Map `pairs` of concatenated entities and relations to vectors of size `dim`."""
        options, norm = self.config.options, self.hidden_norm
        images = self.image_norm(pairs.index_select(1, self.layout.flatten()).view(-1, *self.layout.shape))
        bands = self._split_bands(apply_dropout(images, options.input_dropout, self.training))
        hidden = (self.projector or self._project_bands)(bands) + self.linear_bias
        hidden = apply_dropout(hidden, options.hidden_dropout, self.training)
        uses_batch = self.training and len(hidden) > 1  # a batch of one has no variance
        hidden = batch_norm(hidden, norm.running_mean, norm.running_var, norm.weight, norm.bias, uses_batch)
        return hidden.relu()

    def _project_bands(self, bands: list[Band]) -> Tensor:
        """Return the linear layer's output without its bias, summed over `bands`."""
        linear = self.linear.to(bands[0].filters.dtype).split(self.band_features)
        outputs = [project_band(*pair, self.compiled) for pair in zip(bands, linear, strict=True)]
        return torch.stack(outputs).sum(0, dtype=torch.float32)

    def _split_bands(self, images: Tensor) -> list[Band]:
        """Prepare `images` for convolution by matmul, which is faster than a one-channel `conv2d`."""
        options = self.config.options
        dtype = get_matmul_dtype(self.training and self.config.mixed_precision, images.device)
        filters, shift = self._fold_batch_norm(images, dtype)
        weights = torch.cat([filters.flatten(2), shift[..., None]], 2).to(dtype)
        masks: list[Tensor | None] = [None] * len(weights)
        if self.training and options.channel_dropout:
            ones = weights.new_ones(len(weights), len(images), options.filters)
            masks = list(apply_dropout(ones, options.channel_dropout).mT.contiguous())
        padded = pad(pad(images.flatten(2).permute(1, 2, 0), (0, 0, 0, 1)), (0, 0, 0, 1), value=1)
        return [
            Band(image, image_weights, cells, mask)
            for image, image_weights, mask in zip(padded, weights, masks, strict=True)
            for cells in self.cells.split(self.band_sizes)
        ]

    def _fold_batch_norm(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the filters and shifts for each of `images`, including the feature maps' batch norm."""
        mean: Tensor = self.feature_mean
        variance: Tensor = self.feature_variance
        if self.training:
            sample_count = len(images) * len(self.taps) ** 2
            mean, variance = self._compute_feature_moments(images, sample_count, dtype)
            self.feature_mean.lerp_(mean.detach(), MOMENTUM)
            self.feature_variance.lerp_(variance.detach() * sample_count / max(sample_count - 1, 1), MOMENTUM)
        gain = self.feature_scale * (variance + EPSILON).rsqrt()
        return gain[..., None, None] * self.filters, self.feature_shift - gain * mean

    def _compute_feature_moments(
        self, images: Tensor, sample_count: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return the feature maps' mean and variance from the moments of `images`, by linearity."""
        tap_sums, tap_pairs = self.taps.sum(0), torch.einsum("pir,pks->ikrs", self.taps, self.taps)
        sums = tap_sums @ images.sum(0) @ tap_sums.T
        cast_images = images.to(dtype)
        products = torch.einsum("bnrc,bnsd->nrscd", cast_images, cast_images)
        products = torch.einsum("ikrs,nrscd->nikcd", tap_pairs.to(dtype), products).to(images.dtype)
        products = torch.einsum("nikcd,jlcd->nijkl", products, tap_pairs)
        filters = self.filters.flatten(1)
        mean = sums.flatten(1) @ filters.T / sample_count
        squares = (filters @ products.flatten(1, 2).flatten(2) * filters).sum(-1) / sample_count
        return mean, (squares - mean**2).clamp(min=0)


class ConvE(Convolutional):
    """A convolution over the stacked head and relation, then a linear layer, dotted with the tail."""

    formula = r"g(\mathrm{vec}\, g([h; r] \star w)\, W) \cdot t + b_t"
    recipes = Recipes(
        names=("fast", "softmax", "best", "paper"),
        customize=partial(_create_network_recipe, {"filters": 32, "kernel": 3}),
    )


class InteractE(Convolutional):
    """ConvE with feature permutation, chequer reshaping and circular convolution."""

    formula = r"g(\mathrm{vec}\, g(\phi(h, r) \star w)\, W) \cdot t + b_t"
    recipes = replace(ConvE.recipes, customize=_create_interacte_recipe)
