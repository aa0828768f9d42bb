"""1-N epochs of ConvE and InteractE at their authors' sizes. Each is timed on some batches and scaled."""

from functools import partial
from itertools import islice

import numpy as np
import peers
from harness import Case, measure_seconds

import kgelib

K_VS_ALL = {"regime": "1-n", "negatives": None}


def build_trainer(dataset, model, recipe="paper", **overrides):
    from kgelib.recipes.registry import resolve_settings
    from kgelib.training.factory import create_model, create_trainer

    graph = kgelib.load_graph(dataset)
    settings = resolve_settings(recipe, model, graph.stats(), overrides)
    module = create_model(model, graph, settings)
    return create_trainer(module, graph, settings)


def time_epoch(dataset, model, batches, step_count=None, **overrides):
    trainer = build_trainer(dataset, model, **overrides)
    # The pairwise trainer has no batches, so it runs a full epoch.
    all_batches, batches = (
        trainer.generate_batches,
        trainer.step_count if trainer.settings.regime == "pairwise" else min(batches, trainer.step_count),
    )
    trainer.generate_batches = lambda rng: islice(all_batches(rng), batches)
    return (
        measure_seconds(lambda: trainer.train_epoch(np.random.default_rng(0)))
        * (step_count or trainer.step_count)
        / batches
    )


def time_plain_epoch(dataset, model, batches, tuned=False):
    """Return the epoch seconds of PlainNetwork; `tuned` adds bfloat16 autocast and fused Adam."""
    import torch
    from plain_network import PlainNetwork

    trainer = build_trainer(dataset, model, **K_VS_ALL)
    network = PlainNetwork(trainer.model)
    adam = torch.optim.Adam(network.parameters(), fused=tuned)
    batch_iterator = trainer.generate_batches(np.random.default_rng(0))

    def step():
        batch = next(batch_iterator)
        with torch.autocast("cpu", enabled=tuned):
            scores = network(*torch.as_tensor(batch).T).float()
        targets = torch.full_like(scores, 1 / scores.shape[1])
        targets[trainer.answers.get_answer_pairs(*batch.T)] += 0.9
        adam.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(scores, targets).backward()
        adam.step()

    return measure_seconds(step, batches) * trainer.step_count


def create_pykeen_conve(triples, dim, loss):
    from pykeen.models import ConvE

    return ConvE(triples_factory=triples, embedding_dim=dim, output_channels=32, loss=loss, random_seed=0)


def create_interacte_case(dataset, batches, rounds=1):
    plain = partial(time_plain_epoch, dataset, "interacte", batches // 4)
    return Case(
        f"interacte-{dataset}",
        "a 1-N epoch of InteractE, against the same network in torch's stock layers",
        {
            "kgelib": partial(time_epoch, dataset, "interacte", batches, **K_VS_ALL),
            "torch": plain,
            "torch, autocast": partial(plain, tuned=True),
        },
        rounds=rounds,
    )


def create_float32_case(dataset, batches):
    """Return the case for a processor without bfloat16."""
    contenders = {
        "kgelib": partial(time_epoch, dataset, "interacte", batches, **K_VS_ALL, mixed_precision=False),
        "torch": partial(time_plain_epoch, dataset, "interacte", batches // 4),
    }
    description = "a 1-N epoch of InteractE in float32, against torch's stock layers"
    return Case(f"interacte-float32-{dataset}", description, contenders, rounds=3)


def create_conve_case(dataset):
    pykeen_job = partial(
        peers.time_pykeen_k_vs_all_epoch, dataset, 200, 128, 20, "bcewithlogits", "adam", create_pykeen_conve
    )
    kgelib_job = partial(time_epoch, dataset, "conve", 100)
    return Case(
        f"conve-{dataset}",
        "a 1-N epoch of ConvE",
        {"kgelib": kgelib_job, "PyKEEN": pykeen_job},
    )


CASES = [
    create_interacte_case("fb15k-237", 60, rounds=3),
    create_interacte_case("wn18rr", 12),
    create_float32_case("fb15k-237", 60),
    create_conve_case("fb15k-237"),
    create_conve_case("codex-s"),
]
