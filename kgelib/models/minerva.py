"""MINERVA: an agent that answers a query by walking the training graph from the anchor entity."""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding

from kgelib.data.graph import Ids
from kgelib.data.query_index import add_inverse_triples
from kgelib.errors import KgelibError
from kgelib.kernels.indexed_scores import DOT, score_indexed_rows
from kgelib.kernels.matmul import get_matmul_dtype
from kgelib.models.base import Model, ModelConfig
from kgelib.models.options import Count, ModelOptions, Recipes, Values

#: The score of an entity that the beam search does not reach, and the lower bound of all scores.
UNREACHED_SCORE = -100.0
MASKED_LOGIT = -1e4
WALKS_PER_CHUNK = 2048


def _create_recipe(recipe: str, values: Values, statistics: Values, overrides: Values) -> Values:
    """Return the recipe `fast`, with the authors' layer sizes. Two steps suffice in a very dense graph."""
    triple_count = max(statistics["train"], 1)
    return {
        "dim": 50,
        "reciprocal": True,
        "init": "xavier",
        "path_length": 2 if 10 * triple_count > statistics["entities"] ** 2 else 3,
        "actions": 200,
        "beam": 50,
        "regime": "reinforce",
        "loss": "reward",
        "rollouts": 4,
        "entropy": 0.15,
        "batch_size": min(max(triple_count // 128, 64), 256),
        "optimizer": "adam",
        "learning_rate": 0.01,
        "final_rate": 0,
        "mixed_precision": True,
        "epochs": round(min(max(5e4 / triple_count, 2), 6)),
        "validate_every": 1,
        "valid_sample": 1000,
    }


class WalkState(NamedTuple):
    """For each walk: the query's relation, the current entity, the last relation, and the LSTM state."""

    query_relations: Tensor
    entities: Tensor
    last_relations: Tensor
    hidden: Tensor
    cell: Tensor


class Actions(NamedTuple):
    """The outgoing edges of the walks in `state`, shape (walk_count, action_count), padded with target -1."""

    relations: Tensor
    targets: Tensor
    logits: Tensor
    state: WalkState

    def extend_walks(self, walk_indices: Tensor, action_indices: Tensor) -> WalkState:
        """Return the state after each of the walks `walk_indices` takes its entry in `action_indices`."""
        query_relations, _, _, hidden, cell = (field.index_select(0, walk_indices) for field in self.state)
        entities, relations = (
            ids[walk_indices, action_indices].long().clamp(min=0) for ids in (self.targets, self.relations)
        )
        return WalkState(query_relations, entities, relations, hidden, cell)


class Minerva(Model):
    """An entity's score is the log-probability of the best walk to it that a beam search finds."""

    title = "MINERVA"
    formula = r"\max_{p:\, h \to t} \log \pi(p \mid r)"
    recipes = Recipes(names=("fast",), customize=_create_recipe)
    is_path_based = requires_reciprocal = True
    has_encoder = False

    class Options(ModelOptions):
        adjustable = ("path_length", "actions", "beam")
        path_length: Count
        """The number of steps in a MINERVA walk. A step may stay at the same entity."""
        actions: Annotated[Count, Field(ge=2)]
        """The maximum number of MINERVA's actions at an entity."""
        beam: Count
        """The width of MINERVA's beam search."""
        sees_entities: bool = False
        """Give MINERVA entity embeddings. Otherwise it chooses actions by their relations alone."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        dim, entity_dim = config.dim, config.dim * config.options.sees_entities
        self.entity = nn.Parameter(torch.empty(config.entity_count, entity_dim))
        #: Two relations that follow the graph's: the self-loop, and the start of a walk.
        self.markers = nn.Parameter(torch.empty(2, dim))
        self.memory = nn.LSTMCell(dim + entity_dim, 2 * dim)
        self.policy = nn.Sequential(
            nn.Linear(3 * dim + entity_dim, 4 * dim), nn.ReLU(), nn.Linear(4 * dim, dim + entity_dim)
        )

    def table(self) -> Tensor:
        if not self.entity.numel():
            raise KgelibError("This MINERVA has no entity embeddings. Train it with sees_entities=True.")
        return self.entity

    @property
    def query_flops(self) -> int:
        options = self.config.options
        return options.path_length * options.beam * (50 * self.config.dim**2 + 1000 * self.edges.shape[2])

    @property
    def score_flops(self) -> int:
        return 100

    def estimate_activation_count(self, query_count: int, candidate_count: int) -> int:
        """Count `candidate_count` rollouts per query, and the action table of every entity."""
        options, entity_count = self.config.options, self.config.entity_count
        action_count = min(options.actions, 1 + entity_count * len(self.relation))
        step_count = query_count * candidate_count * options.path_length
        table_size = entity_count * (2 * action_count + query_count // 4)
        return step_count * (10 * action_count + 40 * self.config.dim) + table_size

    def set_training_triples(self, triples: Ids) -> None:
        """Build the action table: a self-loop, then an entity's edges, evenly subsampled to fit `actions`."""
        entity_count = self.config.entity_count
        rows = add_inverse_triples(triples, self.config.relation_count)
        sources, relations, targets = rows[np.lexsort(rows.T[::-1])].T
        degrees = np.bincount(sources, minlength=entity_count)
        edge_counts = np.minimum(degrees, self.config.options.actions - 1)
        indices = np.arange(len(sources)) - (degrees.cumsum() - degrees)[sources]
        previous, slots = ((indices + step) * edge_counts[sources] // degrees[sources] for step in (0, 1))
        edges = np.full((2, entity_count, 1 + edge_counts.max()), -1, np.int32)
        edges[:, :, 0] = np.full(entity_count, len(self.relation)), np.arange(entity_count)
        keep_mask = previous < slots
        edges[:, sources[keep_mask], slots[keep_mask]] = relations[keep_mask], targets[keep_mask]
        #: The relation ids, then the targets, of each entity's actions.
        self.edges = nn.Buffer(torch.from_numpy(edges), persistent=False)
        self.degrees = nn.Buffer(torch.from_numpy(1 + edge_counts), persistent=False)

    def reset_parameters(self, generator: torch.Generator) -> None:
        self.markers.normal_(0, float(self.relation.std()), generator=generator)
        for weights in [*self.memory.parameters(), *self.policy.parameters()]:
            if weights.dim() == 2:
                nn.init.xavier_uniform_(weights, generator=generator)
            else:
                weights.zero_()

    def start_walks(self, anchor_ids: Tensor, relation_ids: Tensor) -> WalkState:
        """Return the initial state of one walk for each query (`anchor_ids`, `relation_ids`)."""
        zeros = self.entity.new_zeros(len(anchor_ids), 2 * self.config.dim)
        start_markers = torch.full_like(anchor_ids, len(self.relation) + 1)
        return WalkState(relation_ids, anchor_ids, start_markers, zeros, zeros)

    def score_actions(self, state: WalkState) -> Actions:
        """Advance the LSTM from `state`, and dot the policy's output with each action's embeddings."""
        relations = torch.cat([self.relation, self.markers])
        current = self.entity.index_select(0, state.entities)
        observation = torch.cat([embedding(state.last_relations, relations), current], 1)
        dtype = get_matmul_dtype(self.training and self.config.mixed_precision, current.device)
        with torch.autocast(current.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            hidden, cell = self.memory(observation, (state.hidden, state.cell))
            output = self.policy(torch.cat([hidden, current, embedding(state.query_relations, relations)], 1))
        queries = output.to(current.dtype).split(self.config.dim, 1)
        width = int(self.degrees[state.entities].max())
        relation_ids, targets = (table[:, :width].index_select(0, state.entities) for table in self.edges)
        logits = score_indexed_rows(queries[0], relations, relation_ids, DOT, self.compiled)
        if self.entity.numel():
            logits = logits + score_indexed_rows(queries[1], self.entity, targets, DOT, self.compiled)
        logits = logits.masked_fill(targets < 0, MASKED_LOGIT)
        return Actions(relation_ids, targets, logits, state._replace(hidden=hidden, cell=cell))

    def run_beam_search(self, anchor_ids: Tensor, relation_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the end entities and log-probabilities of each query's walks. The last step is unpruned."""
        options, actions = self.config.options, self.score_actions(self.start_walks(anchor_ids, relation_ids))
        scores = actions.logits.log_softmax(1)
        for _ in range(options.path_length - 1):
            walk_count, width = actions.logits.shape
            offsets = torch.arange(0, walk_count, scores.shape[1] // width, device=scores.device)
            scores, best = scores.topk(min(options.beam, scores.shape[1]), sorted=False)
            state = actions.extend_walks((offsets[:, None] + best // width).ravel(), best.ravel() % width)
            actions = self.score_actions(state)
            scores = (scores.view(-1, 1) + actions.logits.log_softmax(1)).view(len(anchor_ids), -1)
        return actions.targets.view_as(scores).clamp(min=0).long(), scores.clamp(min=UNREACHED_SCORE)

    def _list_chunks(self, query_count: int) -> list[slice]:
        size = max(WALKS_PER_CHUNK // self.config.options.beam, 1)
        return [slice(start, start + size) for start in range(0, query_count, size)]

    def score_answers(self, anchor_ids: Tensor, relation_ids: Tensor) -> Tensor:
        scores = self.entity.new_full((len(anchor_ids), self.config.entity_count), UNREACHED_SCORE)
        for chunk in self._list_chunks(len(anchor_ids)):
            ends, walk_scores = self.run_beam_search(anchor_ids[chunk], relation_ids[chunk])
            scores[chunk].scatter_reduce_(1, ends, walk_scores, "amax")
        return scores

    def score_directed(self, anchor_ids: Tensor, relation_ids: Tensor, answer_ids: Tensor) -> Tensor:
        scores = self.entity.new_empty(len(anchor_ids))
        for chunk in self._list_chunks(len(anchor_ids)):
            ends, walk_scores = self.run_beam_search(anchor_ids[chunk], relation_ids[chunk])
            scores[chunk] = torch.where(ends == answer_ids[chunk, None], walk_scores, UNREACHED_SCORE).amax(1)
        return scores
