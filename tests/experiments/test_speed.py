import pytest

from kgelib.experiments.results import Results
from kgelib.experiments.speed import list_missed_ratios, read_speed_ratios
from kgelib.pipeline.records import FORMAT, write_record


def read_ratios(directory, cases):
    """Write a speed record for each of `cases` under `directory`, and return the ratios by job."""
    for case, timings in cases.items():
        record = {"format": FORMAT, "threads": 2, "processor": "x", "versions": {"python": "3.15.1"}}
        write_record(directory / "speed" / f"{case}.json", record | {"results": timings})
    return read_speed_ratios(Results(directory)).set_index("job")


@pytest.fixture
def ratios(tmp_path):
    cases = {
        "epoch-fb15k": {"kgelib": 2, "TorchKGE": 100, "PyKEEN": 150, "PyKEEN with L2": 10},
        "epoch-wn18": {"kgelib": 1, "TorchKGE": 9, "PyKEEN": 1.5},
        "rescal-ranking-kinship": {"kgelib": 1, "TorchKGE": 2.5, "PyKEEN": 4},
        "rotate-epoch-kinship": {"kgelib": 0.5, "PyKEEN": 4},
        "start-help": {"kgelib": 1},
    }
    timings = {case: {name: {"seconds": cases[case][name]} for name in cases[case]} for case in cases}
    return read_ratios(tmp_path, timings)


def test_the_ratio_is_against_the_fastest_peer(ratios):
    assert ratios["ratio"].tolist() == [50, 1.5, 2.5, 8]
    assert ratios["peer"].tolist() == ["TorchKGE", "PyKEEN", "TorchKGE", "PyKEEN"]
    assert ratios["scaled"].tolist() == [True, True, False, True]


def test_each_target_is_checked_against_its_own_peer(ratios):
    assert ratios["target"].tolist() == [100, 2, 3, 10]
    assert ratios["target_met"].tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("case", "seconds", "expected"),
    [
        ("ranking-fb15k", {"kgelib": 2, "PyKEEN": 200, "torch.mm": 3}, [("torch.mm", 1.5, 2)]),
        ("epoch-wn18", {"kgelib": 1, "TorchKGE": 1.5, "PyKEEN with L2": 1}, [("TorchKGE", 1.5, 2)]),
        ("transe-threads", {"2 threads": 2, "1 thread": 3}, [("1 thread", 1.5, 1.6)]),
        ("start-help", {"kgelib": 1}, []),
    ],
)
def test_only_ratios_below_their_targets_are_listed(case, seconds, expected):
    timings = {contender: {"seconds": value} for contender, value in seconds.items()}
    assert list_missed_ratios(case, timings) == [(case, *miss) for miss in expected]


def test_a_peer_is_charged_for_the_command_steps_that_it_implements(tmp_path):
    jobs = {
        "Python": {"load": 1, "split": 1, "ranking": 2, "explain": 1, "save": 1},
        "command": {"split": 2, "ranking": 4, "explain": 3},
        "PyKEEN": {"load": 8, "split": 4, "ranking": 10, "open": 20},
        "TorchKGE": {"load": 30, "split": 3, "ranking": 24},
    }
    timings = {library: {"jobs": seconds} for library, seconds in jobs.items()}
    ratios = read_ratios(tmp_path, {"features-large": timings}).rename(lambda job: job.partition("/")[2])
    expected = {"load": 8, "split": 3, "ranking": 5, "split/command": 6, "ranking/command": 6}
    assert ratios["ratio"].to_dict() == expected
    assert ratios.index[ratios["command"]].tolist() == ["split/command", "ranking/command"]
    assert ratios.index[ratios["scaled"]].tolist() == ["ranking", "ranking/command"]
