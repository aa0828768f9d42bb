"""The speed records as one frame of ratios between kgelib and its peer libraries."""

import re

import pandas as pd

from kgelib.experiments.results import Results
from kgelib.pipeline.records import Record, read_record

PEERS = ["TorchKGE", "PyKEEN"]
MINIMUM_RATIO = 2
#: Target ratios by contender, besides the peers' minimum. The first pattern that matches a whole job applies.
TARGETS: dict[str, dict[str, float]] = {
    "epoch-fb15k": {"TorchKGE": 50, "PyKEEN": 100, "PyKEEN with L2": 130},
    "ranking-fb15k": {"PyKEEN": 100, "torch.mm": 2},
    "interacte-fb15k-237": {"torch": 4},
    "interacte-wn18rr": {"torch": 2},
    "interacte-float32-fb15k-237": {"torch": 2.5},
    "transe-threads": {"1 thread": 1.6},
    "transe-dask": {"1 Dask worker": 1.4},
    "transe-epoch": {"TorchKGE": 8, "PyKEEN": 8},
    "transe-ranking": {"PyKEEN": 50},
    "rotate-.*": {"PyKEEN": 10},
    r"conve-.*|\w+-(epoch|ranking)-.*": {"PyKEEN": 3},
}
#: The jobs that the peers run in full. Their other times are scaled up from part of the job.
_UNSCALED = (
    r".*ranking-kinship|query-.*|features-(\w+/(load|split|save|open)|small/(ranking|predict|top-k)).*"
)
#: The steps that a command runs besides its own job. Commands that are not listed load a model.
_COMMAND_STEPS = {"load": [], "split": ["load"], "sampled": ["load", "split", "ranking", "ranking", "save"]}


def get_target_ratios(job: str) -> dict[str, float]:
    """Return the target ratio of `job` against each peer, and against any other contender that has one."""
    higher = next((targets for pattern, targets in TARGETS.items() if re.fullmatch(pattern, job)), {})
    return dict.fromkeys(PEERS, MINIMUM_RATIO) | higher


def tabulate_seconds(case: str, timings: Record) -> pd.DataFrame:
    """Return the seconds of each job (rows) of `case` for each library (columns), from its `timings`."""
    if "command" not in timings:
        return pd.DataFrame({library: timing["seconds"] for library, timing in timings.items()}, index=[case])
    jobs = pd.DataFrame({library: timing["jobs"] for library, timing in timings.items()})
    # A peer has no command line, so it is charged for each step of the command that it implements.
    steps = {job: jobs.loc[_COMMAND_STEPS.get(job, ["open"]), PEERS].sum() for job in jobs.index}
    commands = (jobs[PEERS] + pd.DataFrame(steps).T).assign(kgelib=jobs["command"])
    calls = jobs.rename(columns={"Python": "kgelib"})
    return pd.concat([calls, commands.add_suffix("/command", axis=0)]).add_prefix(f"{case}/", axis=0)


def list_missed_ratios(case: str, timings: Record) -> list[tuple[str, str, float, float]]:
    """Return (job, contender, ratio, target) for each ratio in the `timings` of `case` that is too low.

    A ratio is the contender's time over kgelib's, or over the first contender's if none is named kgelib.
    """
    seconds = tabulate_seconds(case, timings)
    ratios = seconds.div(seconds.get("kgelib", seconds.iloc[:, 0]), axis=0)
    return [
        (str(job), contender, row[contender], target)
        for job, row in ratios.iterrows()
        for contender, target in get_target_ratios(str(job)).items()
        if contender in row and row[contender] < target
    ]


def read_speed_records(results: Results) -> dict[str, Record]:
    """Return every speed record of `results`, by the name of its case."""
    return {path.stem: read_record(path) for path in sorted((results.directory / "speed").glob("*.json"))}


def read_speed_ratios(results: Results) -> pd.DataFrame:
    """Return one row per job of `results` on which both kgelib and a peer were timed.

    Columns: `job`, `seconds` (kgelib's), each peer's seconds, `peer` (the fastest), `peer_seconds`, `ratio`,
    `target_met` (against every peer), `target` (against PyKEEN), `scaled` (the peer's time is extrapolated),
    `command` (the job repeats another through the command line), `processor`, `threads` and `python`.
    """
    rows = []
    for case, record in read_speed_records(results).items():
        times = tabulate_seconds(case, record["results"]).reindex(columns=["kgelib", *PEERS])
        for job, seconds in times.dropna(subset="kgelib").dropna(subset=PEERS, how="all").iterrows():
            name, peers = str(job), seconds[PEERS].dropna()
            ratios, targets = peers / seconds["kgelib"], get_target_ratios(name)
            is_met = all(ratios[peer] >= targets[peer] for peer in peers.index)
            rows.append(
                {"job": name, "seconds": seconds["kgelib"], **seconds[PEERS], "peer": peers.idxmin()}
                | {"peer_seconds": peers.min(), "ratio": ratios.min(), "target_met": is_met}
                | {"target": targets["PyKEEN"], "scaled": not re.fullmatch(_UNSCALED, name)}
                | {"command": name.endswith("/command"), "processor": record["processor"]}
                | {"threads": record["threads"], "python": record["versions"]["python"]}
            )
    return pd.DataFrame(rows)
