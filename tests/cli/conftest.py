import json
import shlex
import sys
from types import SimpleNamespace

import pytest

import kgelib
from kgelib.cli import main


@pytest.fixture(scope="session")
def model_directory(family, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    kgelib.train(family, "complex", epochs=10, dim=16, threads=1).save(directory)
    return directory


@pytest.fixture
def model(model_directory):
    return kgelib.load_model(model_directory)


@pytest.fixture
def run_command(model_directory, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in this process, in an empty working directory.

    The argument MODEL is replaced by the directory of a saved model.
    """
    monkeypatch.chdir(tmp_path)

    def run_line(line, status=0):
        arguments = [str(model_directory) if word == "MODEL" else word for word in shlex.split(line)]
        monkeypatch.setattr(sys, "argv", ["kgelib", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        assert exit_info.value.code == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in line and out else None)

    return run_line
