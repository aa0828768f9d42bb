"""Every feature, from Python and from the command, on a small and a large generated graph."""

from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import BytesIO, TextIOWrapper
from itertools import count
from pathlib import Path

import feature_peers
from convolutional import build_trainer, time_epoch
from harness import Case, measure_short_job
from transe import DIM as TRANSE_DIM
from workload import (
    BATCH,
    DIM,
    K_VS_SAMPLE_NEGATIVES,
    MODEL,
    NEGATIVES,
    QUERIES,
    QUERY_COUNT,
    RANKED_COUNT,
    SIZES,
    TRIPLES,
    count_searched_triples,
    enter_workspace,
    measure_hardware_rates,
)

import kgelib

_DENSE = {"recipe": "paper-1n", "dim": DIM, "batch_size": BATCH, "dropout": 0}
#: For each regime: the model, the batches that are timed, and the settings.
REGIMES = {
    "sampled": ("complex", 100, {"recipe": "paper", "dim": DIM, "negatives": NEGATIVES}),
    "1-n": ("complex", 40, _DENSE),
    "1-x": ("complex", 40, _DENSE | {"regime": "1-x", "negatives": K_VS_SAMPLE_NEGATIVES}),
    "shared": ("complex", 200, {"recipe": "fast", "dim": DIM}),
    "pairwise": ("transe", 1, {"recipe": "margin"}),
    "reinforce": ("minerva", 10, {"recipe": "fast"}),
}


def time_python_jobs(size):
    with enter_workspace(size) as graph:
        trained, directories = kgelib.train(graph, **MODEL), map(str, count())
        unsplit_graph = kgelib.load_graph(TRIPLES, holdout=0)
        heads, relations, tails = graph.decode_triples(graph.test[:QUERY_COUNT]).T.to_numpy().tolist()

        def copy_model():
            """Return the trained model without the indexes that earlier calls have cached."""
            return kgelib.TrainedModel(trained.module, graph, trained.record)

        jobs = {
            "load": lambda: kgelib.load_graph(TRIPLES, holdout=0),
            "split": lambda: kgelib.load_graph(
                unsplit_graph, holdout=1 - len(graph.train) / len(graph.triples)
            ),
            "ranking": lambda: copy_model().evaluate(sample=RANKED_COUNT),
            "predict": lambda: copy_model().predict(heads, relations),
            "top-k": lambda: copy_model().missing_links(graph.relations[0]),
            "explain": lambda: copy_model().explain(heads[0], relations[0], tails[0]),
            "save": lambda: trained.save(next(directories)),
            "open": lambda: kgelib.load_model("0"),
            "export": lambda: trained.export(next(directories)),
        }
        seconds = {name: measure_short_job(job) for name, job in jobs.items()}
        for name, (model, batches, settings) in REGIMES.items():
            seconds[name] = time_epoch(graph, model, batches, **settings)
        return seconds


def time_command_jobs(size):
    """Return each command's seconds, excluding the start-up that the cases `start-*` measure."""
    from typer.main import get_command

    from kgelib.cli import app

    program = get_command(app)

    def run_command(line):
        with TextIOWrapper(BytesIO()) as sink, redirect_stdout(sink), redirect_stderr(sink):
            program(line.split(), standalone_mode=False)

    with enter_workspace(size) as graph:
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in MODEL.items())
        head, relation, tail = graph.decode_triples(graph.test[:1]).iloc[0]
        lines = {
            "load": f"stats {TRIPLES} --holdout 0",
            "split": f"stats {TRIPLES}",
            "sampled": f"train {TRIPLES} {options} --out model --overwrite",
            "ranking": f"evaluate model --sample {RANKED_COUNT}",
            "predict": f"predict model --queries {QUERIES} --csv",
            "top-k": f"links model --relation {graph.relations[0]} --csv",
            "explain": f"explain model --head {head} --relation {relation} --tail {tail}",
            "export": "export model vectors --overwrite",
        }
        return {name: measure_short_job(partial(run_command, line)) for name, line in lines.items()}


def estimate_lower_bounds(size):
    """Return each job's lower bound: the seconds of its matrix products or of its memory traffic."""
    with enter_workspace(size) as graph:
        rates, trained = measure_hardware_rates(), kgelib.train(graph, **MODEL)
        entities, triples, row = len(graph.entities), len(graph.train), 2 * DIM
        trainers = {name: build_trainer(graph, m, **overrides) for name, (m, _, overrides) in REGIMES.items()}
        shared, table, ids = trainers["shared"], 4 * row * entities, graph.triples.nbytes
        trained.save("model")
        saved = sum(path.stat().st_size for path in Path("model").iterdir())

        def compute_matmul_seconds(scores, precision="float32"):
            return 2 * row * scores / rates[precision]

        def compute_traffic_seconds(size):
            return size / rates["bytes"]

        def compute_adam_seconds(trainer):
            """Return the seconds that Adam needs to read and write the weights and two moments."""
            return compute_traffic_seconds(6 * table * trainer.step_count)

        jobs = {
            "load": compute_traffic_seconds(TRIPLES.stat().st_size + ids),
            "split": compute_traffic_seconds(2 * ids),
            "sampled": compute_traffic_seconds(2 * 4 * row * triples * (2 + NEGATIVES)),
            "1-n": max(
                compute_adam_seconds(trainers["1-n"]),
                compute_matmul_seconds(3 * len(trainers["1-n"].examples) * entities, "mixed"),
            ),
            "1-x": compute_adam_seconds(trainers["1-x"]),
            "shared": compute_matmul_seconds(3 * len(shared.examples) * shared.sampler.count, "mixed"),
            "pairwise": compute_traffic_seconds(2 * 4 * TRANSE_DIM * triples * 3),
            "ranking": compute_matmul_seconds(2 * RANKED_COUNT * entities),
            "predict": compute_matmul_seconds(QUERY_COUNT * entities),
            "top-k": compute_matmul_seconds(count_searched_triples(graph)),
            "explain": compute_traffic_seconds(ids),
            "save": compute_traffic_seconds(2 * saved),
            "open": compute_traffic_seconds(2 * saved),
            "export": compute_traffic_seconds(2 * table),
        }
        return {"seconds": sum(jobs.values()), "jobs": jobs, "rates": rates}


def _sum_job_seconds(jobs, size):
    seconds = jobs(size)
    return {"seconds": sum(seconds.values()), "jobs": seconds}


CONTENDERS = {
    "Python": time_python_jobs,
    "command": time_command_jobs,
    "PyKEEN": feature_peers.time_pykeen_jobs,
    "TorchKGE": feature_peers.time_torchkge_jobs,
}
CASES = [
    Case(
        f"features-{size}",
        f"each feature on a generated graph of {entities:,} entities",
        {name: partial(_sum_job_seconds, jobs, size) for name, jobs in CONTENDERS.items()}
        | {"limit": partial(estimate_lower_bounds, size)},
        rounds=3 if size == "small" else 1,
    )
    for size, entities in SIZES.items()
]
