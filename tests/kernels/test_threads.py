import multiprocessing

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import kgelib
from kgelib.kernels.threads import limit_torch_threads, open_thread_pool


def test_the_pool_limits_numpy_to_one_thread_and_then_restores_it():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2, "blas"):
        if not get_thread_counts():
            pytest.skip("NumPy does not bundle a BLAS here")
        with open_thread_pool() as run_jobs:
            assert run_jobs([get_thread_counts, get_thread_counts]) == [{1}, {1}]
        assert get_thread_counts() == {2}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_predicts_evaluates_and_trains_after_two_thread_training(family):
    def train_model():
        return kgelib.train(family, "complex", dim=64, epochs=2, threads=2)

    def compute_results():
        tails = model.predict(list(family.entities), "parent_of")["tail"].tolist()
        return tails, model.evaluate()["mrr"], train_model().record["test"]["mrr"]

    def check_results():
        assert compute_results() == expected and torch.get_num_threads() == 2

    with limit_torch_threads(2):
        model = train_model()
        expected = compute_results()
        child = multiprocessing.get_context("fork").Process(target=check_results)
        child.start()
        child.join(60)
        exit_code = child.exitcode
        child.kill()
        assert exit_code == 0
        assert compute_results() == expected
