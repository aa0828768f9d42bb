"""Start-up and error handling, which all commands share."""

import os
import subprocess
import sys

import pytest
import torch

import kgelib

COMMAND = [sys.executable, "-m", "kgelib"]


def test_help_imports_neither_torch_nor_pandas():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kgelib", "--help"], capture_output=True
    )
    modules = {line.split(b"|")[-1].strip() for line in process.stderr.splitlines()}
    assert b"predict" in process.stdout and b"typer" in modules
    assert not modules & {b"torch", b"pandas", b"numba"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stats absent.csv", "absent.csv"),
        ("train family --model complx", "Did you mean 'complex'"),
        ("train family --dim many", "dim='many'"),
        (f"train family --dim {10**20}", "dim"),
        ("train family --device abacus", "abacus"),
        (f"train family --out {'x' * 300}", "too long"),
        ("update absent new.csv", "not a saved model"),
        ("update MODEL absent.csv", "absent.csv"),
        ("update MODEL family --dim 3", "cannot change dim"),
        ("tune family --minutes 0", "more than 0 minutes"),
        ("report family --output .", "exists already"),
        ("report family --save-to MODEL", "already holds a model"),
    ],
)
def test_invalid_input_prints_one_line_and_leaves_no_files(run_command, line, message, tmp_path):
    result = run_command(line, 1)
    last_line = result.err.splitlines()[-1]
    assert last_line.startswith("Error: ") and message in last_line and not result.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_a_failed_allocation_prints_one_line(run_command, monkeypatch, allocate):
    monkeypatch.setattr("kgelib.cli.common.load_graph", lambda source: allocate(2**60))
    (line,) = run_command("stats family", 1).err.splitlines()
    assert line.startswith("Error: Out of memory.")


def assert_one_line_error(process, message):
    last_line = process.stderr.splitlines()[-1]
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert last_line.startswith("Error: ") and message in last_line


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "line", ["--help", "train family --model complex --epochs 1 --dim 4 --threads 1 --out model"]
)
def test_a_full_standard_output_is_an_error_and_loses_no_model(line, tmp_path):
    with open("/dev/full", "w") as device:  # noqa: PTH123
        process = subprocess.run(
            [*COMMAND, *line.split()], stdout=device, stderr=subprocess.PIPE, text=True, cwd=tmp_path
        )
    assert_one_line_error(process, "No space left")
    if "train" in line:
        assert kgelib.load_model(tmp_path / "model").record["settings"]["dim"] == 4


def test_a_pipe_without_a_reader_is_an_error():
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run(
        [*COMMAND, "stats", "family"], stdout=write_end, stderr=subprocess.PIPE, text=True
    )
    os.close(write_end)
    assert_one_line_error(process, "Broken pipe")


def test_a_closed_standard_output_is_an_error():
    shell = ["sh", "-c", '"$@" >&-', "sh"]
    process = subprocess.run([*shell, *COMMAND, "stats", "family"], stderr=subprocess.PIPE, text=True)
    assert_one_line_error(process, "Standard output is closed")
