"""An out-of-range id must raise before any kernel indexes with it."""

import numpy as np
import pytest
import torch

import kgelib
from kgelib import KgelibError
from kgelib.kernels import k_vs_all, margin, negative_sampling, softmax
from kgelib.kernels.convkb import compute_convkb_scores
from kgelib.kernels.indexed_scores import DOT, L1, score_indexed_rows
from kgelib.kernels.message_passing import aggregate_messages
from kgelib.kernels.rank_counts import count_higher_scores
from kgelib.kernels.transh import score_on_hyperplanes

#: Every table below has this many rows.
COUNT = 5
TABLE = torch.ones(COUNT, 4)
PARTS = TABLE.numpy().reshape(COUNT, 1, 4)


def rank_target(target, known):
    ids = (np.array([value]) for value in (0, target, 0, 1, known))
    count_higher_scores(np.zeros((1, COUNT), np.float32), *ids, np.zeros((1, 2, 2), np.int32))


def aggregate_edge(*edge):
    aggregate_messages(TABLE[:, None], TABLE[:, None, None], torch.tensor([edge]), True)


def score_transh(head, tail):
    score_on_hyperplanes(TABLE, torch.ones(1, 8), torch.tensor([[head]]), torch.tensor([[tail]]), L1)


def sample_example(*triple):
    margin.sample_examples(np.array([triple]).astype(np.uint32), COUNT, np.ones(COUNT), 0, 0)


def compute_query(*example):
    terms = kgelib.MODELS["distmult"].terms.arrays
    softmax.compute_queries(terms, 2, (PARTS, PARTS, PARTS), np.array([example]), PARTS.copy())


CALLS = {
    "indexed rows": lambda i: score_indexed_rows(TABLE[:1], TABLE, torch.tensor([[0, i]]), DOT, True),
    "convkb": lambda i: compute_convkb_scores(
        TABLE[None, :1], TABLE[:1, :1], TABLE, torch.tensor([[i]]), TABLE[:1]
    ),
    "transh head": lambda i: score_transh(i, 0),
    "transh tail": lambda i: score_transh(0, i),
    "edge target": lambda i: aggregate_edge(i, 0, 0),
    "edge relation": lambda i: aggregate_edge(0, i, 0),
    "edge source": lambda i: aggregate_edge(0, 0, i),
    "ranked target": lambda i: rank_target(i, 0),
    "filtered answer": lambda i: rank_target(0, i),
    "margin head": lambda i: sample_example(i, 0, 0),
    "margin relation": lambda i: sample_example(0, i, 0),
    "margin tail": lambda i: sample_example(0, 0, i),
    "softmax anchor": lambda i: compute_query(i, 0, 0),
    "softmax relation": lambda i: compute_query(0, i, 0),
    "softmax target": lambda i: compute_query(0, 0, i),
    "softmax candidate": lambda i: softmax.gather_rows(PARTS, np.array([i]), PARTS.copy()),
    "sampled": lambda i: negative_sampling.group_row_occurrences(
        np.array([i]), np.zeros(COUNT, int), 0, False
    ),
    "1-n": lambda i: k_vs_all.compute_bce_gradients(np.zeros(COUNT, np.float32), np.array([i]), 0.0, 1.0),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_accepts_the_last_id_and_rejects_those_out_of_range(name):
    CALLS[name](COUNT - 1)
    for invalid_id in COUNT, 2**30, -2:
        with pytest.raises(KgelibError, match="out of range"):
            CALLS[name](invalid_id)


def test_queries_of_the_wrong_shape_are_an_error():
    with pytest.raises(ValueError, match=r"shape \(1, 4\), not \(2, 4\)"):
        score_indexed_rows(TABLE[:1], TABLE, torch.zeros(2, 3, dtype=torch.int64), DOT, True)
