"""Hyperparameter search around a recipe's settings, on validation data only."""

from dataclasses import dataclass, replace
from itertools import count
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd
from tqdm import tqdm
lazy from sqlalchemy import URL
lazy from sqlalchemy.exc import DatabaseError

from kgelib.errors import KgelibError
from kgelib.kernels.threads import limit_torch_threads
from kgelib.models import get_model_class
from kgelib.models.base import Model
from kgelib.pipeline.jobs import RuntimeOptions, TrainingJob
from kgelib.pipeline.training import load_and_report, run_training_job, shows_progress
from kgelib.recipes.registry import Values
from kgelib.training.settings import RERANK_SETTINGS, STOPPING_SETTINGS, Settings

#: Each of these settings that the recipe uses is searched, on a log scale, within this factor of its value.
FACTORS = {"learning_rate": 4, "n3": 10, "l2": 10, "margin": 3, "dim": 2, "negatives": 4, "batch_size": 4}
FACTORS |= {"dura": 4, "relation_prediction": 4}
MAX_DROPOUT = 0.5


@dataclass(frozen=True)
class TuningResult:
    """The best trial's keywords for `train` and its validation MRR, with a row for every completed trial."""

    settings: Values
    valid_mrr: float
    trials: pd.DataFrame


def tune(
    graph: Any,
    model: str | type[Model] | None = None,
    recipe: str | None = None,
    *,
    minutes: float = 10,
    trials: int | None = None,
    study: str | Path | None = None,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    **fixed: Any,
) -> TuningResult:
    """Search around a recipe for the settings with the best validation MRR. Trial 0 is the recipe itself.

    `graph`, `model`, `recipe`, `seed`, `device` and `threads` are as in `train`.

    Args:
        minutes: The time budget of this call.
        trials: Stop once the study has this many completed trials.
        study: A SQLite file that stores the trials. Repeating the call resumes from it.
        progress: Whether to print the load report and a count of the trials, as in `train`.
        **fixed: Settings that keep these values in every trial, and the reader's options, as in `train`.

    Returns:
        The trials and the best one's settings, for `train(graph, **result.settings)`.

    Raises:
        KgelibError: If Optuna is missing, the graph has no validation split, or no trial finishes in time.
    """
    if not minutes > 0 or (trials is not None and trials < 1):
        raise KgelibError("Tuning needs more than 0 minutes and at least 1 trial.")
    deadline = monotonic() + 60 * minutes
    graph = load_and_report(graph, progress, fixed)
    if not len(graph.valid):
        raise KgelibError("Tuning needs validation triples, and the graph has none.")
    job = TrainingJob.from_recipe(graph, model, recipe, seed, fixed)
    if not isinstance(job.settings, Settings):
        raise KgelibError(f"Tuning searches an embedding's settings, and {job.model} has no embedding.")
    # The recipe's settings depend on the full graph's size, but the trials never see its test split.
    job = replace(job, graph=replace(graph, test=graph.test[:0], negatives={}))
    defaults, is_reranked = job.settings.model_dump(), job.settings.rerank
    center = {name: defaults[name] for name in (*FACTORS, "dropout") if name not in fixed and defaults[name]}
    if job.entity_vectors or not get_model_class(job.model).supports_any_dim:
        center.pop("dim", None)
    stopping = job.settings.model_dump_json(
        include={*STOPPING_SETTINGS, *(RERANK_SETTINGS if is_reranked else ())}
    )
    search = _open_study(study, f"{job.fingerprint} {stopping} {' '.join(center)}", seed)
    runtime, trial_limit = RuntimeOptions(device, threads, progress=False), defaults["max_minutes"] or inf
    for _ in tqdm(count(), "Tuning", unit=" trials", disable=not shows_progress(progress)):
        completed, minutes_left = _list_completed_trials(search), (deadline - monotonic()) / 60
        if len(completed) >= (trials or inf) or minutes_left <= 0:
            break
        if not completed and not any(trial.state.name == "WAITING" for trial in search.trials):
            search.enqueue_trial(center)
        trial = search.ask()
        values = defaults | {name: _suggest_value(trial, name, center[name]) for name in center}
        try:
            settings = Settings.from_dict(values | {"max_minutes": min(minutes_left, trial_limit)}, job.model)
            trained = run_training_job(replace(job, settings=settings), runtime)[0]
        except KgelibError:
            if not completed:  # the recipe itself cannot run
                raise
            search.tell(trial, 0.0)  # the trial diverged or exceeded memory
            continue
        record = trained.record
        if record["stopped_by"] == "time" and minutes_left < trial_limit:
            break  # a truncated trial is not comparable with the others
        trial.set_user_attr("seconds", record["call_seconds"])
        if trained.reranker:
            with limit_torch_threads(threads):
                search.tell(trial, trained.evaluate("valid", sample=defaults["valid_sample"])["mrr"])
        else:
            search.tell(trial, max(epoch.get("valid_mrr", 0) for epoch in record["history"]))
    if not completed:
        raise KgelibError("No trial finished in time. Allow more minutes, or fix fewer epochs.")
    table = pd.DataFrame(
        [trial.params | {"valid_mrr": trial.value} | trial.user_attrs for trial in completed]
    )
    keywords: Values = {"model": job.model, "recipe": job.recipe, "seed": seed}
    if is_reranked:
        keywords["rerank"] = True
    return TuningResult(keywords | fixed | search.best_params, search.best_value, table)


def _suggest_value(trial: Any, name: str, center: float) -> float:
    """Sample `trial`'s value of the setting `name` from its range around `center`."""
    if name == "dropout":
        return trial.suggest_float(name, 0, max(MAX_DROPOUT, center))
    low, high = center / FACTORS[name], center * FACTORS[name]
    if isinstance(center, int):
        return trial.suggest_int(name, max(1, int(low)), int(high), log=True)
    return trial.suggest_float(name, low, high, log=True)


def _list_completed_trials(search: Any) -> list[Any]:
    return [trial for trial in search.get_trials(deepcopy=False) if trial.state.name == "COMPLETE"]


def _open_study(path: str | Path | None, name: str, seed: int) -> Any:
    """Create or resume the Optuna study `name` in the file `path`, or in memory if `path` is None."""
    try:
        import optuna
    except ImportError:
        raise KgelibError("Tuning needs Optuna, the extra kgelib[tune]: pip install optuna.") from None
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # SQLite's transactions leave the file consistent if the process is killed.
    url = URL.create("sqlite", database=str(Path(path).expanduser())).render_as_string() if path else None
    try:
        search = optuna.create_study(storage=url, study_name=name, direction="maximize", load_if_exists=True)
    except DatabaseError as error:
        raise KgelibError(f"Cannot store a study in {path}: {error.orig}.") from None
    finally:
        optuna.logging.set_verbosity(verbosity)
    # Offsetting the seed keeps a resumed search from repeating its first trials.
    search.sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=(seed + len(search.trials)) % 2**32)
    return search
