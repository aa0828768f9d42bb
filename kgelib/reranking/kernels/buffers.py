"""The arrays that the feature kernels read and write."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgelib.reranking.kernels.adjacency import Indices

Floats = NDArray[np.float32]


class Rules(NamedTuple):
    """One trie for each directed relation `r`: the rows `starts[r]` to `starts[r + 1]`, root first."""

    starts: Indices
    #: The parent of each node, counted from its trie's root.
    parents: Indices
    steps: Indices
    counts: Floats


class Workspace(NamedTuple):
    """The scratch arrays of one call of `compute_features`."""

    #: By entity: its row among the candidates or -1, its vote from the rules, and whether it is an answer.
    rows: Indices
    votes: Floats
    is_answer: NDArray[np.bool_]
    #: The entities that have a vote.
    reached: Indices
    heap: Floats
    #: By trie node: the rule's two confidences, its first step, and its number of paths in this query.
    confidences: Floats
    precisions: Floats
    first_steps: Indices
    path_counts: Floats
    #: By directed relation: the fraction of its anchors that are answers of the loaded relation.
    affinities: Floats
    maxima: Floats
    #: By segment: the estimated number of known answers in it.
    answer_counts: Floats


class Candidates(NamedTuple):
    """Query `q` has the rows `offsets[q]` to `offsets[q + 1]`."""

    offsets: NDArray[np.int64]
    entities: Indices
    is_known: NDArray[np.bool_]
    features: Floats
    #: For each query: the score that an entity had to exceed, and the log of its softmax's denominator.
    thresholds: Floats
    log_normalizers: Floats
