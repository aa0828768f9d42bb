"""The jobs of `trilinear` on a CUDA device, where there is one."""

from functools import partial

import peers
import torch
from harness import Case
from trilinear import PEER_DIM, time_epoch, time_ranking

ON_CUDA = {"device": "cuda"}
COMPLEX = partial(peers.create_pykeen_complex, **ON_CUDA)


def create_k_vs_all_contenders(dataset, recipe, batch_size, loss, optimizer):
    return {
        "kgelib": partial(time_epoch, dataset, recipe, 2, "complex", dim=PEER_DIM, **ON_CUDA),
        "PyKEEN": partial(
            peers.time_pykeen_k_vs_all_epoch, dataset, PEER_DIM, batch_size, 40, loss, optimizer, COMPLEX
        ),
    }


JOBS = {
    "epoch, 10 negatives, FB15k": {
        "kgelib": partial(time_epoch, "fb15k", "paper", 6, negatives=10, **ON_CUDA),
        "reference path": partial(time_epoch, "fb15k", "paper", 3, negatives=10, compiled=False, **ON_CUDA),
        "TorchKGE": partial(peers.time_torchkge_sampled_epoch, "fb15k", PEER_DIM, 10, 30, **ON_CUDA),
        "PyKEEN": partial(peers.time_pykeen_sampled_epoch, "fb15k", PEER_DIM, 10, 30, COMPLEX),
    },
    "1-N epoch, FB15k-237": create_k_vs_all_contenders("fb15k-237", "paper-1n", 128, "bcewithlogits", "adam"),
    "default epoch, FB15k-237": create_k_vs_all_contenders(
        "fb15k-237", "fast", 1024, "crossentropy", "adagrad"
    ),
    "test ranks, FB15k": {
        "kgelib": partial(time_ranking, "fb15k", **ON_CUDA),
        "TorchKGE": partial(peers.time_torchkge_ranking, "fb15k", PEER_DIM, 2048, 64, **ON_CUDA),
        "PyKEEN": partial(peers.time_pykeen_ranking, "fb15k", PEER_DIM, 4096, 64, COMPLEX),
    },
}


def time_in_one_process():
    """Time all of JOBS in one process, since starting CUDA takes longer than most of them."""
    return {
        f"{job}: {name}": {"seconds": run()}
        for job, contenders in JOBS.items()
        for name, run in contenders.items()
    }


CASES = [
    Case("cuda", "training and ranking on a GPU", time_in_one_process, **ON_CUDA)
] * torch.cuda.is_available()
