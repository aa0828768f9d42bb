"""R-GCN: a relational graph convolutional encoder with a DistMult decoder."""

from math import sqrt
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from kgelib.data.graph import Ids
from kgelib.data.query_index import add_inverse_triples
from kgelib.errors import KgelibError
from kgelib.kernels.dropout import apply_dropout
from kgelib.kernels.message_passing import aggregate_messages
from kgelib.models.base import ModelConfig
from kgelib.models.options import Count, DropoutRate, ModelOptions, Recipes, Values
from kgelib.models.trilinear import DistMult, SumOfTerms


def _customize_recipe(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return the values for the recipe `fast`, with large batches because each step encodes the graph."""
    if recipe != "fast":
        return values
    return values | {
        "dim": 128,
        "layers": 1,
        "bases": None if overrides.get("block") else 2,
        "edge_dropout": 0.4,
        "hidden_dropout": 0.2,
        "init": "xavier",
        "batch_size": max(statistics["train"] // 32, 32),
        "optimizer": "adam",
        "learning_rate": 0.01,
    }


class GraphConvolution(nn.Module):
    """A layer in which a relation's matrix is a combination of shared bases, or is block-diagonal."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        dim, bases, block = config.dim, config.options.bases or 0, config.options.block
        self.dropout = config.options.hidden_dropout
        self.loop = nn.Parameter(torch.empty(dim, dim))
        #: Indexed by (basis, output, input).
        self.bases = nn.Parameter(torch.empty(bases, dim, dim))
        #: Indexed by (relation, output, input, block). Block k has the dimensions k, k + dim / block, ...
        shape = (1, bases, 1) if bases else (block, block, dim // block)
        self.weights = nn.Parameter(torch.empty(2 * config.relation_count, *shape))

    def forward(self, nodes: Tensor, edges: Tensor, degrees: Tensor, compiled: bool) -> Tensor:
        """Return the self-loop of `nodes`, plus the messages along `edges` divided by `degrees`."""
        weights: Tensor = self.weights
        messages = nodes
        if len(self.bases):
            messages, weights = nodes @ self.bases.flatten(0, 1).T, weights.expand(-1, -1, -1, nodes.shape[1])
        sums = aggregate_messages(messages.unflatten(1, weights.shape[2:]), weights, edges, compiled)
        self_loops = apply_dropout(nodes @ self.loop.T, self.dropout, self.training)
        return self_loops.addcdiv(sums.flatten(1), degrees)


class RGCN(SumOfTerms):
    """The entity table is the encoder's input. Each entity takes the mean of its incoming messages."""

    title = "R-GCN"
    formula = r"\langle f_G(h), r, f_G(t) \rangle"
    terms = DistMult.terms
    recipes = Recipes(epoch_scale=0.5, customize=_customize_recipe)
    has_encoder = True

    class Options(ModelOptions):
        adjustable = ("edges", "edge_dropout", "hidden_dropout")
        layers: Annotated[int, Field(ge=1, le=1024)]
        """The number of R-GCN layers."""
        bases: Count | None = None
        """The number of shared matrices that each R-GCN relation combines."""
        block: Count | None = None
        """The size of the diagonal blocks of an R-GCN relation, as an alternative to `bases`."""
        edges: Count | None = None
        """The expected number of training triples that an R-GCN step samples as its graph. None means all."""
        edge_dropout: DropoutRate = 0
        """The fraction of the sampled triples that R-GCN then drops."""
        hidden_dropout: DropoutRate = 0
        """The dropout rate of R-GCN's self-loops."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        options = config.options
        if bool(options.bases) == bool(options.block):
            raise KgelibError("rgcn needs either bases or block, and not both.")
        if config.dim % (options.block or 1):
            raise KgelibError(f"dim must be a multiple of block ({options.block}), and {config.dim} is not.")
        self.layers = nn.ModuleList(GraphConvolution(config) for _ in range(options.layers))
        self._cached_table: Tensor | None = None
        self.register_load_state_dict_post_hook(self._clear_cache)

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        return len(self.layers) * self.entity.numel() * (6 + 3 * (self.config.options.bases or 0))

    def set_training_triples(self, triples: Ids) -> None:
        edges = torch.from_numpy(add_inverse_triples(triples, self.config.relation_count))
        order = edges[:, 0].argsort(stable=True)
        #: Rows (target, relation id, source), sorted by target, and the index of each one's triple.
        self.edges = nn.Buffer(edges[order], persistent=False)
        self.triple_indices = nn.Buffer(order % max(len(triples), 1), persistent=False)

    def reset_parameters(self, generator: torch.Generator) -> None:
        for layer in self.layers:
            loop, bases, weights = layer.parameters()
            loop.copy_(torch.eye(len(loop)))
            bases.normal_(0, 1 / sqrt(len(loop)), generator=generator)
            weights.normal_(0, 1 / sqrt(weights.shape[2]), generator=generator)

    @staticmethod
    def _clear_cache(model: RGCN, _: object) -> None:
        model._cached_table = None

    def table(self) -> Tensor:
        """Encode a new sample of the edges in training. Otherwise encode all edges, and cache the result."""
        if self.training:
            self._cached_table = None
            return self._encode_entities(self._sample_edges())
        if torch.is_grad_enabled():
            return self._encode_entities(self.edges)
        if self._cached_table is None or self._cached_table.device != self.entity.device:
            self._cached_table = self._encode_entities(self.edges)
        return self._cached_table

    def _sample_edges(self) -> Tensor:
        """Return a random subset of the edges that has both directions of each sampled triple."""
        options, triple_count = self.config.options, len(self.edges) // 2
        probability = min((options.edges or triple_count) / triple_count, 1) * (1 - options.edge_dropout)
        keep_mask = (torch.rand(triple_count, device=self.edges.device) < probability)[self.triple_indices]
        return self.edges.index_select(0, keep_mask.nonzero()[:, 0])

    def _encode_entities(self, edges: Tensor) -> Tensor:
        """Apply the layers along `edges`, with ReLU between them."""
        degrees = edges[:, 0].bincount(minlength=self.config.entity_count).clamp(min=1)[:, None]
        nodes: Tensor = self.entity
        for depth, layer in enumerate(self.layers):
            nodes = layer(nodes.relu() if depth else nodes, edges, degrees.to(nodes.dtype), self.compiled)
        return nodes
