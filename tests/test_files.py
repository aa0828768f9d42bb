import subprocess
import sys

import pytest

from kgelib import KgelibError
from kgelib.files import write_atomically

#: Each process increments a counter 50 times. A lost update or a mixed file shows in the total.
INCREMENT = """
import pathlib, sys, time
from kgelib.files import write_atomically
path = pathlib.Path(sys.argv[1])
for _ in range(50):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(str(int(path.read_text()) + 1))
        time.sleep(0.002)
"""


def test_concurrent_processes_take_turns_and_leave_no_other_file(tmp_path):
    path = tmp_path / "counter"
    path.write_text("0")
    processes = [subprocess.Popen([sys.executable, "-c", INCREMENT, path]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert path.read_text() == "150"
    assert list(tmp_path.iterdir()) == [path]


def test_an_unwritable_destination_is_named(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(KgelibError, match=r"Cannot write .*record"),
        write_atomically(tmp_path / "file/record"),
    ):
        pass
