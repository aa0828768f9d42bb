"""The methods of a trained model that give evidence for a triple, or find the triples that have none."""

from functools import cached_property

import numpy as np
import pandas as pd

from kgelib.data.graph import COLUMNS, Ids
from kgelib.data.lookup import Labels
from kgelib.data.undirected import orient_triples
from kgelib.prediction.audit import check_audit_size, compute_support
from kgelib.prediction.explanation import PathExplainer, RuleExplainer
from kgelib.prediction.labels import decode_columns, encode_label, encode_label_set
from kgelib.prediction.results import PredictionFrame
from kgelib.prediction.scoring import validate_top
from kgelib.prediction.state import ModelState
from kgelib.reranking.candidates import CandidateGenerator
from kgelib.reranking.fitting import fit_reranker
from kgelib.reranking.model import RerankedModel
from kgelib.reranking.settings import RerankSettings, create_rerank_recipe


class EvidenceMixin(ModelState):
    """The base class of `TrainedModel` that holds `explain` and `find_suspicious_triples`."""

    @cached_property
    def _explainer(self) -> PathExplainer | RuleExplainer:
        if self._reranked_model:
            return RuleExplainer(self._reranked_model)
        return PathExplainer(self.graph, self._links.training_index)

    def explain(self, head: str | int, relation: str | int, tail: str | int, top: int = 5) -> pd.DataFrame:
        """List the paths that support a triple.

        With a reranker, these are the rules that fired for it. Without one, they are training paths of one or
        two steps, which the embedding does not read.

        Args:
            head: An entity's label.
            relation: A relation's label.
            tail: An entity's label.
            top: The number of path patterns.

        Returns:
            A row for each `pattern`, most predictive first, with one `path` and the number of such `paths`.
            Of the `pairs` of entities that the pattern joins, the relation `holds` for the fraction
            `confidence`. `sampled` says whether those counts come from a sample. With a reranker, they count
            paths from the entities that have the relation, and `attrs["contributions"]` splits the triple's
            `score` into a baseline and what each group of features added.
        """
        validate_top(top)
        ids = [encode_label(self.graph, *item) for item in zip(COLUMNS, (head, relation, tail), strict=True)]
        frame = self._explainer.explain(ids[0], ids[1], ids[2], top)
        if isinstance(self._explainer, RuleExplainer):
            contributions = self._explainer.compute_contributions(*ids)
            terms = ", ".join(
                f"{name.replace('_', ' ')} {value:+.2f}" for name, value in contributions.items()
            )
            frame = PredictionFrame(frame)
            frame.attrs = {
                "contributions": contributions,
                "notes": [f"Score {sum(contributions.values()):.2f}: {terms}."],
            }
        return frame

    def _describe_evidence(self, triples: Ids) -> np.ndarray:
        """Return the most predictive path of each of `triples` as text, which is empty if there is none."""
        frames = (
            self._explainer.explain(head, relation, tail, 1) for head, relation, tail in triples.tolist()
        )
        texts = (
            "".join(f"{r.path} (holds for {r.holds:,} of {r.pairs:,})" for r in f.itertuples())
            for f in frames
        )
        return np.array(list(texts), np.str_)

    @cached_property
    def _auditor(self) -> RerankedModel:
        """A reranker of all known triples with no embedding, since an embedding has memorized its triples."""
        if self._reranked_model and not self.has_embedding:
            return self._reranked_model
        graph = self._merged_graph
        values = create_rerank_recipe(graph.stats(), has_embedding=False)
        if self.record["settings"].get("rerank"):
            values |= {name: self.record["settings"][name] for name in ("rule_length", "path_budget")}
        settings = RerankSettings(**values)
        reranker, _ = fit_reranker(graph, None, settings, self.record["seed"])
        return RerankedModel(CandidateGenerator(graph, None, settings, reranker.rules), reranker)

    def find_suspicious_triples(self, top: int = 100, *, relation: Labels = None) -> pd.DataFrame:
        """Find the known triples, in any split, that the rest of the graph supports least.

        Each is judged by path rules and degrees without its own edge. The first call fits a ranker for that.

        Args:
            top: The number of triples.
            relation: Audit only this relation, or these.

        Returns:
            The columns head, relation, tail and support, lowest first. `support` is the log of how much more
            likely the triple is as a fact than as a fact with one entity replaced by another of its kind.

        Raises:
            KgelibError: If the audit would take more than about an hour.
        """
        validate_top(top)
        graph, triples = self.graph, self.graph.triples
        if relation is not None:
            triples = triples[np.isin(triples[:, 1], encode_label_set(graph, "relation", relation))]
        triples = orient_triples(graph, triples)
        triples = triples[np.unique(graph.pack_triples(triples), return_index=True)[1]]
        check_audit_size(graph, triples)
        support = compute_support(self._auditor, triples)
        order = np.argsort(support, kind="stable")[:top]
        return PredictionFrame(decode_columns(graph, triples[order]) | {"support": support[order]})
