import sys
from dataclasses import replace
from itertools import count

import pytest

import kgelib
from kgelib import KgelibError
from kgelib.pipeline import tuning
from kgelib.pipeline.jobs import TrainingJob

QUICK = {"rerank": False, "epochs": 2, "dim": 8, "batch_size": 1024}


@pytest.fixture
def jobs(monkeypatch):
    recorded_jobs, run_training_job = [], tuning.run_training_job
    monkeypatch.setattr(
        tuning,
        "run_training_job",
        lambda job, runtime: (recorded_jobs.append(job), run_training_job(job, runtime))[1],
    )
    return recorded_jobs


def test_the_search_starts_at_the_recipe_and_never_sees_the_test_split(family, jobs):
    result = kgelib.tune(family, trials=4, **QUICK)
    default = TrainingJob.from_recipe(family, None, None, 0, QUICK).settings
    assert jobs[0].settings.model_copy(update={"max_minutes": default.max_minutes}) == default
    assert len({job.settings.learning_rate for job in jobs}) == 4
    assert all(job.settings.dim == 8 and not len(job.graph.test) for job in jobs)
    assert result.valid_mrr == result.trials["valid_mrr"].max()
    retrained = kgelib.train(replace(family, test=family.test[:0]), **result.settings)
    assert max(epoch.get("valid_mrr", 0) for epoch in retrained.record["history"]) == pytest.approx(
        result.valid_mrr
    )


def test_a_study_resumes_and_is_separate_from_other_searches(family, jobs, tmp_path):
    study = tmp_path / "my 100% study?.db"
    first = kgelib.tune(family, trials=2, study=study, **QUICK)
    second = kgelib.tune(family, trials=3, study=study, **QUICK)
    assert len(jobs) == 3 and second.trials[:2].equals(first.trials)
    assert second.trials["learning_rate"].nunique() == 3
    assert len(kgelib.tune(family, trials=1, study=study, **QUICK | {"epochs": 1}).trials) == 1
    assert list(tmp_path.iterdir()) == [study]


def test_the_budget_ends_the_search(family, jobs, monkeypatch):
    monkeypatch.setattr(tuning, "monotonic", count(step=25).__next__)
    assert len(kgelib.tune(family, minutes=1, **QUICK).trials) == 2
    assert [job.settings.max_minutes for job in jobs] == [35 / 60, 10 / 60]


def test_a_trial_that_is_truncated_does_not_count(family, monkeypatch):
    monkeypatch.setattr(tuning, "monotonic", lambda: 0)
    with pytest.raises(KgelibError, match="No trial finished"):
        kgelib.tune(family, minutes=1e-9, **QUICK)


def test_invalid_input_raises_a_clear_error(family, tmp_path, monkeypatch):
    with pytest.raises(KgelibError, match="needs validation triples"):
        kgelib.tune(kgelib.load_graph(family, holdout=0))
    (tmp_path / "data.csv").write_text("head,relation,tail\n" * 50)
    with pytest.raises(KgelibError, match="Cannot store a study"):
        kgelib.tune(family, study=tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "head,relation,tail\n" * 50
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(KgelibError, match=r"kgelib\[tune\]"):
        kgelib.tune(family)
