"""The jobs of `features` that PyKEEN or TorchKGE implements. Each function returns seconds by job."""

import logging
from functools import partial
from itertools import count

import pandas as pd
import peers
import transe
from harness import measure_seconds, measure_short_job, run_in_new_process
from workload import (
    BATCH,
    DIM,
    K_VS_SAMPLE_NEGATIVES,
    NEGATIVES,
    QUERY_COUNT,
    RANKED_COUNT,
    TRIPLES,
    count_searched_triples,
    enter_workspace,
)


def _select_timer(size):
    """Return the timer for `size`: one cold call suffices for a job that takes seconds."""
    return partial(measure_seconds, repeats=1, warm_up=False) if size == "large" else measure_short_job


def _time_pykeen_k_vs_sample(graph):
    from pykeen.training import SLCWATrainingLoop

    triples = peers.create_pykeen_triples(graph, graph.train, inverses=True)
    loop = SLCWATrainingLoop(
        model=peers.create_pykeen_complex(triples, DIM, loss="bcewithlogits"),
        triples_factory=triples,
        optimizer="adam",
        negative_sampler_kwargs={"num_negs_per_pos": K_VS_SAMPLE_NEGATIVES},
        automatic_memory_optimization=False,
    )
    return 2 * len(graph.train) / BATCH * peers.time_pykeen_batch(loop, triples, BATCH, 10)


def time_pykeen_jobs(size):
    import torch
    from pykeen import predict
    from pykeen.triples import TriplesFactory

    logging.getLogger("pykeen").setLevel(logging.ERROR)
    time_job, directories = _select_timer(size), map(str, count())
    with enter_workspace(size) as graph:
        full_graph = TriplesFactory.from_path(TRIPLES)
        model, known = peers.create_pykeen_complex(full_graph, DIM), full_graph.mapped_triples
        test = torch.as_tensor(graph.test)

        def predict_tails(queries):
            for head, relation, _ in test[:queries].tolist():
                answers = predict.predict_target(
                    model, head=head, relation=relation, triples_factory=full_graph
                )
                answers.filter_triples(known).df.head(10)

        def search_links(heads):
            top = predict.TopKScoreConsumer(k=100)
            query_subset = predict.PartiallyRestrictedPredictionDataset(heads=range(heads), relations=0)
            predict.consume_scores(model, query_subset, top, batch_size=8 if size == "large" else 256)
            top.finalize().process(full_graph)

        def save(directory):
            """Write the model files that `PipelineResult.save_to_directory` writes."""
            full_graph.to_path_binary(directory)
            torch.save(model, f"{directory}/model.pkl")

        def load_input():
            TriplesFactory.from_path_binary("0")
            torch.load("0/model.pkl", weights_only=False)

        # Another process, so that kgelib's model does not count towards PyKEEN's peak memory.
        searched_count = run_in_new_process(count_searched_triples, graph)
        sample_size = 16 if size == "large" else 10**6
        return {
            "load": time_job(lambda: TriplesFactory.from_path(TRIPLES)),
            "split": time_job(
                lambda: full_graph.split(
                    [len(graph.train) / len(known), len(graph.valid) / len(known)], random_state=0
                )
            ),
            "sampled": peers.time_pykeen_sampled_epoch(graph, DIM, NEGATIVES, 5),
            "1-n": peers.time_pykeen_k_vs_all_epoch(
                graph, DIM, BATCH, min(sample_size // 8, 20), "bcewithlogits", "adam"
            ),
            "1-x": _time_pykeen_k_vs_sample(graph),
            "pairwise": transe.time_pykeen_epoch(graph),
            "ranking": peers.time_pykeen_ranking(
                graph, DIM, 4 * sample_size, 8 if size == "large" else 256, total=RANKED_COUNT
            ),
            "predict": peers.extrapolate_seconds(predict_tails, QUERY_COUNT, sample_size),
            "top-k": peers.extrapolate_seconds(
                search_links,
                searched_count // len(graph.entities),
                2 * sample_size,
            ),
            "save": time_job(lambda: save(next(directories))),
            "open": time_job(load_input),
        }


def time_torchkge_jobs(size):
    import torch
    from torchkge import KnowledgeGraph
    from torchkge.inference import EntityInference
    from torchkge.models import ComplExModel

    time_job, loaded = _select_timer(size), []

    def load_input():
        loaded[:] = [KnowledgeGraph(pd.read_csv(TRIPLES, sep="\t", names=["from", "rel", "to"]))]

    with enter_workspace(size) as graph:
        seconds = {"load": time_job(load_input)}
        (full_graph,), model = loaded, ComplExModel(DIM, len(graph.entities), len(graph.relations))
        sample_size, batch = (64, 2) if size == "large" else (10**6, 32)

        @torch.no_grad()
        def predict_tails(queries):
            heads, relations, _ = torch.as_tensor(graph.test[:queries]).T
            inference = EntityInference(model, heads, relations, 10, dictionary=full_graph.dict_of_tails)
            inference.scores = {}  # 0.17.7 indexes its own tensor with a comma for a colon, and raises
            inference.evaluate(batch, verbose=False)

        return seconds | {
            "split": time_job(
                lambda: full_graph.split_kg(len(graph.train) / len(full_graph), validation=True)
            ),
            "sampled": peers.time_torchkge_sampled_epoch(graph, DIM, NEGATIVES, 5),
            "pairwise": transe.time_torchkge_epoch(graph),
            "ranking": peers.time_torchkge_ranking(graph, DIM, sample_size, batch, total=RANKED_COUNT),
            "predict": peers.extrapolate_seconds(predict_tails, QUERY_COUNT, sample_size),
        }
