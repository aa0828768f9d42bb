"""Time kgelib beside its peers. Every module in this directory that has `CASES` takes part."""

import argparse
import importlib
import sys
from numbers import Real
from pathlib import Path

from harness import list_missed_targets, measure_case

HERE = Path(__file__).parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--results", type=Path, default=Path("build/speed"), help="the directory for records")
    arguments = parser.parse_args()

    from kgelib.pipeline.provenance import get_provenance
    from kgelib.pipeline.records import FORMAT, write_record

    modules = (importlib.import_module(path.stem) for path in sorted(HERE.glob("*.py")))
    cases = [case for module in modules for case in getattr(module, "CASES", [])]
    selected_cases = [case for case in cases if any(name in case.name for name in arguments.names or [""])]
    if not selected_cases:
        parser.error(f"no such case; there are {', '.join(case.name for case in cases)}")
    missed = []
    for case in selected_cases:
        print(f"{case.name}: {case.description}", flush=True)
        results = measure_case(case)
        subject_seconds = next(iter(results.values()))["seconds"]
        for name, result in results.items():
            details = "  ".join(
                f"{k}={v:.3g}" for k, v in result.items() if k != "seconds" and isinstance(v, Real)
            )
            ratio = result["seconds"] / subject_seconds
            print(f"  {name:22}{result['seconds']:10.4g} s {ratio:8.1f}x  {details}", flush=True)
        missed += [f"{case.name}: {miss}" for miss in list_missed_targets(case, results)]
        record = {"format": FORMAT, "case": case.name, "what": case.description, "rounds": case.rounds}
        record |= {"results": results, **get_provenance(case.device)}
        write_record(arguments.results / f"{case.name}.json", record)
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
