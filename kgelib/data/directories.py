"""Reading a directory or an archive: files named by split, or the id files of OpenKE and PyKEEN."""

import re
from collections.abc import Sequence
from dataclasses import replace
from io import TextIOWrapper
from pathlib import Path

import pandas as pd
import pyarrow as pa

from kgelib.data.columns import SPLIT_NAMES
from kgelib.data.formats import SUFFIXES, read_file
from kgelib.data.graph import COLUMNS, SPLITS
from kgelib.data.streams import InputFile, translate_errors
from kgelib.data.tables import ReadContext, concatenate_splits, create_table
from kgelib.errors import KgelibError

_SPLIT_FILE = re.compile(
    rf"(?P<prefix>.*[ _.-])??(?P<split>{'|'.join(SPLIT_NAMES)})(?P<negatives>_negatives)?"
    rf"(?P<suffix>2id|[_.-](triples|edges|data|set))?({'|'.join(map(re.escape, SUFFIXES))})?"
)
_PYKEEN_TRIPLES = "numeric_triples.tsv"


def list_directory(directory: Path) -> list[InputFile]:
    """Return the visible files in `directory` and in its subdirectories that are named after a split."""
    with translate_errors(InputFile(directory)):
        paths = list(directory.iterdir())
        paths += [*path.iterdir() for path in paths if path.name.lower() in SPLIT_NAMES and path.is_dir()]
        return [InputFile(path) for path in sorted(paths) if path.is_file() and not path.name.startswith(".")]


def find_split_files(files: Sequence[InputFile]) -> dict[tuple[int, bool], InputFile]:
    """Map (split index, whether the triples are true) to one of `files`; empty if none is for training."""
    groups: dict[str, dict[tuple[int, bool], InputFile]] = {}
    for file in files:
        path = file.logical_path
        if path.name == _PYKEEN_TRIPLES:
            is_one_of_several = sum(other.logical_path.name == path.name for other in files) > 1
            group, key = path.name, (SPLIT_NAMES.get(path.parent.name, 0) if is_one_of_several else 0, True)
        elif match := _SPLIT_FILE.fullmatch(path.name):
            group = (match["prefix"] or "") + (match["suffix"] or "")
            key = SPLIT_NAMES[match["split"]], not match["negatives"]
        else:
            continue
        if (other := groups.setdefault(group, {}).setdefault(key, file)) is not file:
            raise KgelibError(f"Both {other} and {file} could be the {SPLITS[key[0]]} split. Keep one.")
    candidates = [groups[name] for name in sorted(groups) if (0, True) in groups[name]]
    if len(candidates) > 1 and candidates[0] is not groups.get(""):  # plain names take precedence
        first, second = (group[0, True] for group in candidates[:2])
        raise KgelibError(f"Both {first} and {second} could be the train split. Keep one.")
    return dict(sorted(candidates[0].items())) if candidates else {}


def read_files(files: Sequence[InputFile], location: str, context: ReadContext) -> pa.Table:
    """Return the table of the split files among `files`, or of the only data file in an archive."""
    split_files = find_split_files(files)
    if not split_files:
        data_files = [file for file in files if not file.logical_path.name.startswith(("readme", "licen"))]
        if len(data_files) == 1 and data_files[0].archive:
            return read_file(data_files[0], context)
        raise KgelibError(
            f"{location} has no train.txt, train.csv or the like. Add one, or pass a single file."
        )
    if unused := [
        f for f in files if f not in split_files.values() and _SPLIT_FILE.fullmatch(f.logical_path.name)
    ]:
        context.notes.append(f"Files ignored: {', '.join(map(str, unused))}.")
    tables = {}
    for (split, is_true), file in split_files.items():
        if file.logical_path.name == _PYKEEN_TRIPLES or file.logical_path.name.endswith("2id.txt"):
            tables[split, is_true] = _read_id_triples(file, files, context.encoding)
        else:
            tables[split, is_true] = read_file(file, replace(context, is_held_out=split > 0))
    return concatenate_splits(tables)


def _read_id_triples(file: InputFile, files: Sequence[InputFile], encoding: str) -> pa.Table:
    """Read the id triples in `file`, and label them through the id files among `files` where those exist."""
    is_pykeen = file.logical_path.name == _PYKEEN_TRIPLES

    def read_rows(file: InputFile, names: list[str]) -> pd.DataFrame:
        with file.open_binary() as stream:
            if is_pykeen:
                return pd.read_csv(stream, sep="\t", dtype=str, na_filter=False)[names]
            # OpenKE files start with a row count, and their labels may contain spaces.
            rows = [line.strip().rsplit(None, len(names) - 1) for line in TextIOWrapper(stream, encoding)]
            rows = [row for index, row in enumerate(rows) if len(row) > (index == 0)]
            return pd.DataFrame(rows, columns=names, dtype="str")

    frame = read_rows(file, ["head", "tail", "relation"])
    siblings = {other.logical_path: other for other in files}
    for kind, roles in ("entity", ["head", "tail"]), ("relation", ["relation"]):
        name = f"{kind}_to_id.tsv" if is_pykeen else f"{kind}2id.txt"
        if id_file := siblings.get(file.logical_path.with_name(name)):
            labels = read_rows(id_file, ["label", "id"]).drop_duplicates().set_index("id")["label"]
            if not labels.index.is_unique:
                raise KgelibError(f"{id_file} gives one id to two labels.")
            for role in roles:
                if len(unknown := frame[role][~frame[role].isin(labels.index)]):
                    raise KgelibError(f"{file}: the {role} id {unknown.iloc[0]} is not in {id_file}.")
                frame[role] = frame[role].map(labels)
    cells = {role: pa.array(frame[role], pa.large_string()) for role in COLUMNS}
    return create_table(cells, lambda row: f"{file}, triple {row + 1}")
