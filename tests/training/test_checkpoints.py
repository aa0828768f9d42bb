import pytest

import kgelib
from kgelib import KgelibError
from kgelib.data.query_index import QueryIndex
from kgelib.recipes.registry import resolve_settings
from kgelib.training.checkpoints import Checkpoint
from kgelib.training.factory import create_model, create_trainer
from kgelib.training.loop import fit


def train(graph, checkpoint, epochs):
    settings = {"dim": 8, "epochs": epochs, "final_rate": 1, "validate_every": 1}
    return kgelib.train(graph, "complex", threads=1, checkpoint=checkpoint, **settings)


def flip_bit(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


DAMAGE = {
    "zeros after 4 KB": lambda data: data[:4096].ljust(len(data), b"\0"),
    "truncated": lambda data: data[:-4],
    "a bit of a weight": lambda data: flip_bit(data, len(data) // 2),
    "a bit of the history": lambda data: flip_bit(data, data.index(b"valid_mrr") + 16),
    "a tensor's name": lambda data: data.replace(b"best/entity", b"best/entitx"),
    "a tensor's dtype": lambda data: data.replace(b"F32", b"I32", 1),
    "the checksum's key": lambda data: data.replace(b"crc32", b"crc33"),
    "the format": lambda data: data.replace(rb"format\": 2", rb"format\": 1"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_an_error_and_is_left_unchanged(family, tmp_path, damage):
    train(family, tmp_path, epochs=2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damaged_bytes := DAMAGE[damage](path.read_bytes()))
    with pytest.raises(KgelibError, match=f"{path.name} is .*damaged"):
        train(family, tmp_path, epochs=3)
    assert path.read_bytes() == damaged_bytes


def test_a_resumed_run_lists_every_commit_once(family, tmp_path):
    for epochs, commit in enumerate(["first", "first", "second", "third"], 1):
        settings = resolve_settings("fast", "complex", family.stats(), {"dim": 8, "epochs": epochs})
        trainer = create_trainer(create_model("complex", family, settings), family, settings, True)
        checkpoint, known = Checkpoint(tmp_path, "run", trainer), QueryIndex(family, family.train)
        history = fit(trainer, family.valid[:0], known, 0, checkpoint, False, commit)
    assert history.commits == ["first", "second", "third"]
