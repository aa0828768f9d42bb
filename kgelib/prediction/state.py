"""The parts of a trained model, and the scorers that are built from them on first use."""

from functools import cached_property
from typing import Any

from kgelib.data.graph import Graph
from kgelib.data.query_index import QueryIndex
from kgelib.data.splitting import replace_splits
from kgelib.models.base import Model
from kgelib.prediction.calibration import Calibration
from kgelib.prediction.link_scores import LinkScorer
from kgelib.prediction.scoring import Scorer
from kgelib.reranking.candidates import CandidateGenerator, FrequencyPrior
from kgelib.reranking.model import RerankedModel, Reranker


class ModelState:
    """The base class of `TrainedModel`.

    A reranker follows only training triples when it is evaluated, and every known triple when it predicts.
    """

    def __init__(
        self,
        module: Model,
        graph: Graph,
        record: dict[str, Any],
        calibrations: dict[str, Calibration] | None = None,
        reranker: Reranker | None = None,
    ) -> None:
        self.module, self.graph, self.record = module.eval(), graph, record
        self.calibrations, self.reranker = dict(calibrations or {}), reranker

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy the model without its caches, which are rebuilt on use."""
        return type(self), (self.module, self.graph, self.record, self.calibrations, self.reranker)

    @cached_property
    def known(self) -> QueryIndex:
        """The index of the triples of all splits."""
        return QueryIndex(self.graph, self.graph.triples)

    @property
    def has_embedding(self) -> bool:
        """False for the model "paths"."""
        return not isinstance(self.module, FrequencyPrior)

    def get_evaluated_model(self, split: object = "test") -> Model:
        """Return the torch model whose scores are evaluated on `split`. It knows only the training triples.

        On "valid", each query is scored by a ranker that was not fitted on it.
        """
        if not self.reranker:
            return self.module
        return RerankedModel(
            self._training_generator, self.reranker, isinstance(split, str) and split == "valid"
        )

    def _create_generator(self, graph: Graph, index: QueryIndex | None = None) -> CandidateGenerator:
        assert self.reranker
        embedding = self.module if self.has_embedding else None
        return CandidateGenerator(graph, embedding, self.reranker.settings, self.reranker.rules, index)

    @cached_property
    def _training_generator(self) -> CandidateGenerator:
        return self._create_generator(self.graph)

    @cached_property
    def _merged_graph(self) -> Graph:
        """The graph with all of its triples in the training split."""
        return replace_splits(self.graph, self.graph.triples)

    @cached_property
    def _reranked_model(self) -> RerankedModel | None:
        if not self.reranker:
            return None
        return RerankedModel(self._create_generator(self._merged_graph, self.known), self.reranker)

    def _create_link_scorer(self, model: Model, graph: Graph) -> LinkScorer:
        normalize = self.reranker is not None or self.record["settings"]["loss"] == "softmax"
        index = model.generator.index if isinstance(model, RerankedModel) else None
        return LinkScorer(Scorer(model, graph), graph, normalize, index)

    @cached_property
    def _links(self) -> LinkScorer:
        """The scorer of predictions."""
        if self._reranked_model:
            return self._create_link_scorer(self._reranked_model, self._merged_graph)
        return self._create_link_scorer(self.module, self.graph)

    def _get_evaluated_links(self, split: object) -> LinkScorer:
        return (
            self._create_link_scorer(self.get_evaluated_model(split), self.graph)
            if self.reranker
            else self._links
        )
