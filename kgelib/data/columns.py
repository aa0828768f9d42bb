"""Which columns of a table hold the head, the relation and the tail."""

import re
from collections.abc import Sequence
from itertools import combinations, product

import pyarrow as pa
import pyarrow.compute as pc

from kgelib.data.graph import COLUMNS
from kgelib.errors import KgelibError

#: The head, relation and tail columns, or the head and tail of an edge list: names, or indices from 0.
Columns = Sequence[str] | Sequence[int]
Rows = Sequence[Sequence[str]]
SAMPLE_ROW_COUNT = 50
SPLIT_NAMES = {"train": 0, "training": 0, "test": 2, "testing": 2}  # values are indices into SPLITS
SPLIT_NAMES |= dict.fromkeys(["valid", "validation", "val", "dev"], 1)

# All lists are in order of preference: beside `subject` and `object`, `source` is provenance.
_HEAD_NAMES, _TAIL_NAMES = ("head", "subject", "source"), ("tail", "object", "target")
_NAME_PAIRS = [
    ("head", "tail"),
    ("subject", "object"),
    *product(_HEAD_NAMES, _TAIL_NAMES),
    *re.findall(r"(\w+)/(\w+)", "h/t s/o node1/node2 entity1/entity2 e1/e2 subj/obj sub/obj lhs/rhs"),
    *product(["source", "src"], ["destination", "dest", "dst", "tgt"]),
    *(_INTERVAL_PAIRS := [("from", "to"), ("start", "end")]),
]
_PREFERRED_RELATION_NAMES = {("subject", "object"): "predicate", ("h", "t"): "r", ("s", "o"): "p"}
RELATION_NAMES = ["relation", "predicate", "relationship", "rel", "pred", "metaedge", "edgelabel"]
RELATION_NAMES += [stem + "type" for stem in ("relation", "relationship", "rel", "edge", "link", "e")]
# These also occur as labels, so they name the relation only beside a named head and tail.
_AMBIGUOUS_RELATION_NAMES = ("interaction", "property", "type", "label", "edge", "edgekey", "verb")
_SUFFIXES = ("", "id", "nodeid", "entityid", "iri", "uri", "entity", "node", "name", "label", "idx")
_ROLE_NAMES = {
    stem + suffix for names in [*_NAME_PAIRS, RELATION_NAMES] for stem in names for suffix in _SUFFIXES
}
_IGNORED_IN_NAMES = re.compile(r"\(.*\)|^.*:(?=start_id|end_id)|[\W_]")
_WEIGHT_NAMES = ("weight", "score", "rating")
_EDGE_ATTRIBUTE_NAMES = ("id", "time", "timestamp", "date", "year", *_WEIGHT_NAMES)
_NEGATION_NAMES = ("negated", "negation", "predicatemodifier")
# Numbers, dates, JSON, missing values and Gephi's edge types are attributes of an edge, not relations.
_ATTRIBUTE = re.compile(r"([+-]?\.?\d[\d.,:/ eETZ+-]*|\{.*|\.|(?i:(un)?directed))?")
_DATE = re.compile(r"(1[5-9]|20)\d\d([-/].*)?|\d\d?[/.]\d\d?[/.]\d{4}")
# Words that are more often column names than labels.
_GENERIC_NAME = re.compile(
    r"(?:^|[\W_])(?:col|column|field|id|name|entity|node|attribute|value|kind|link|action|effect|user|item|"
    rf"{'|'.join([*_HEAD_NAMES, *_TAIL_NAMES, *RELATION_NAMES, *_AMBIGUOUS_RELATION_NAMES])})(?:$|[\W_\d])",
    re.IGNORECASE,
)
# As a whole cell, these name a class of entities. As part of one, as in `heart_disease`, they are data.
_CLASS_NAME = re.compile(
    "(drug|compound|chemical|disease|gene|protein|symptom|patient|person|author|paper|company|organi[sz]ation|"
    "customer|product|supplier|city|country|location|species|word|term|concept|category)s?[ _]?[12ab]?",
    re.IGNORECASE,
)


def normalize_name(name: str) -> str:
    """Return a column `name` in lower case, without punctuation or Neo4j's id space and property name."""
    return _IGNORED_IN_NAMES.sub("", name.casefold())


def is_header(row: Sequence[str], other_rows: Rows, columns: Columns | None) -> bool:
    """Return whether `row` holds column names rather than a triple like those in `other_rows`."""
    if columns and isinstance(columns[0], str):
        return {normalize_name(str(name)) for name in columns} <= set(map(normalize_name, row))
    digits, cells = "0123456789", [cell for cell in row if cell]
    prefix = cells[0].rstrip(digits) if cells else ""
    has_default_names = (
        len(cells) > 1
        and cells[0] in (f"{prefix}0", f"{prefix}1")
        and cells == [f"{prefix}{int(cells[0][-1]) + i}" for i in range(len(cells))]
    )
    names = _ROLE_NAMES.intersection(map(normalize_name, cells))
    if not has_default_names and len(names) < 2 and not "".join(names).startswith(tuple(RELATION_NAMES)):
        return False  # nearly every row that is tried: it names neither two roles nor the relation
    other_rows = [other for other in other_rows if other != row]

    def is_repeated(index: int, ignored: str = "") -> bool:
        return row[index].rstrip(ignored) in {cell.rstrip(ignored) for cell in _get_cells(other_rows, index)}

    if has_default_names:
        # Default names, such as 0, 1, 2 or V1, V2, V3, unless the labels are numbered in the same way.
        return not is_repeated(row.index(cells[1]), digits) or (not row[0] and any(_get_cells(other_rows, 0)))
    roles = _find_named_roles(row, other_rows)
    is_unique = not any(cell and is_repeated(index) for index, cell in enumerate(row))
    if len(roles.keys() & COLUMNS) < 2:
        return "relation" in roles and len(cells) > 2 and bool(other_rows) and is_unique
    if "relation" in roles:
        index = roles["relation"]
        return row[index].casefold() not in _AMBIGUOUS_RELATION_NAMES or not is_repeated(index)
    is_numbered = row[roles["head"]][-1] in digits and is_repeated(roles["head"], digits)
    return is_unique and not is_numbered


def assign_roles(header: Sequence[str] | None, rows: Rows, columns: Columns | None, location: str) -> dict:
    """Map head, tail and, where present, relation, split and negated to their column indices.

    `columns` takes precedence over the names in `header`, and those over the column order. `rows` is a
    sample of the data, and `location` starts each error message.
    """
    names = [normalize_name(name) for name in header or ()]
    roles = _find_named_roles(header or (), rows)
    optional_roles = {role: index for role, index in roles.items() if role not in COLUMNS}
    if columns:
        indices = [_find_column(column, header, rows, location) for column in columns]
        return optional_roles | dict(
            zip(COLUMNS if len(columns) == 3 else COLUMNS[::2], indices, strict=True)
        )
    for index in roles.values():
        if header and names.count(names[index]) > 1:
            raise KgelibError(f"{location}: two columns are called {header[index]!r}. Rename one.")
    cells = [re.sub(r"^Unnamed: \d+$", "", name) for name in header] if header else rows[0]
    indices = [i for i, cell in enumerate(cells) if cell and i not in optional_roles.values()]
    if "head" in roles and "tail" in roles:
        unused = [i for i in indices if i not in roles.values() and names[i] not in _EDGE_ATTRIBUTE_NAMES]
        if "relation" not in roles and len(indices) == 3 and unused == indices[1:2]:
            return roles | {"relation": unused[0]}
        if "relation" in roles or all(_is_attribute(rows, index) for index in unused):
            return roles
    elif "relation" in roles or not any(names[i] in _AMBIGUOUS_RELATION_NAMES for i in indices[::2] if names):
        if "relation" not in roles and len(indices) == 3:
            is_weighted = header and names[indices[2]] in _WEIGHT_NAMES
            indices, roles = (
                (indices[:2], roles) if is_weighted else (indices, roles | {"relation": indices[1]})
            )
        entity_indices = [index for index in indices if index != roles.get("relation")]
        by_order = dict(zip(("head", "tail"), entity_indices, strict=False))
        if len(entity_indices) == 2 and roles | by_order == by_order | roles:
            return roles | by_order
    raise create_columns_error(f"{location}: cannot identify the head, relation and tail", header, rows)


def create_columns_error(problem: str, header: Sequence[str] | None, rows: Rows) -> KgelibError:
    """Return an error that states `problem`, lists the columns and suggests `columns` from `rows`."""
    cells = (header or rows[0])[:20]
    listing = f"The {len(header or rows[0])} columns are {', '.join(repr(cell[:40]) for cell in cells)}"
    if len(cells) < 2:
        return KgelibError(f"{problem}. {listing}. Pass at least two columns, or the `delimiter` of a file.")
    attribute_suffixes = (*_WEIGHT_NAMES, "timestamp")
    if len(cells) == 2 or (len(cells) == 3 and normalize_name(cells[2]).endswith(attribute_suffixes)):
        return KgelibError(f"{problem}. {listing}. For an edge list, pass columns={list(cells[:2])}.")
    values = [set(_get_cells(rows, index)) - {""} for index in range(len(cells))]
    roles = _find_named_roles(header or (), rows)

    def rank_pair(pair: tuple[int, int]) -> tuple[int, ...]:
        first, second = values[pair[0]], values[pair[1]]
        is_named = {roles.get("head"), roles.get("tail")} == set(pair)
        is_text = not any(re.search(r"\d", value) for value in first)
        return is_named, min(len(first), len(second), 2), len(first & second), is_text

    def rank_relation(index: int) -> tuple[int, ...]:
        role = next((role for role in roles if roles[role] == index), "")
        is_attribute, labels = _is_attribute(rows, index), values[index]
        is_shared = not is_attribute and sum(bool(labels & other) for other in values) > 1
        return role != "relation", bool(role), is_attribute, is_shared, len(labels), index != 1

    relation = min(range(len(cells)), key=rank_relation)
    head, tail = max(combinations([i for i in range(len(cells)) if i != relation], 2), key=rank_pair)
    indices = [tail, relation, head] if roles.get("head") == tail else [head, relation, tail]
    example = [cells[index] for index in indices] if header else indices
    return KgelibError(
        f"{problem}. {listing}. Pass the head, relation and tail, for example columns={example}, "
        "or only the head and tail of an edge list."
    )


def is_order_known(header: Sequence[str] | None, roles: dict[str, int]) -> bool:
    """Return whether `roles` is an edge list or follows from the names in `header`."""
    return "relation" not in roles or bool(_find_named_roles(header or (), []).keys() & COLUMNS)


def check_default_header(table: pa.Table, location: str) -> None:
    """Raise if the first triple of `table` is 0, 1, 2 and could be the header that pandas writes."""
    if [table[role][0].as_py() for role in COLUMNS] != ["0", "1", "2"]:
        return
    # Numbering all labels in order of appearance also gives this row, but then 1 is never an entity.
    is_linked = _is_repeated(table, "0", "head") or _is_repeated(table, "2", "head")
    if not is_linked or (_is_repeated(table, "1", "head") and len(table) > 8):
        raise KgelibError(
            f"{location}: the first row, 0, 1, 2, could be the default header of pandas. If so, pass "
            "columns=['0', '1', '2']. If the row is data, pass columns=[0, 1, 2]."
        )


def _is_repeated(table: pa.Table, label: str, role: str) -> bool:
    """Return whether `label` occurs below the first row, as a relation or an entity according to `role`."""
    roles = [role] if role == "relation" else ["head", "tail"]
    return any(pc.index(table[other], label, start=1).as_py() >= 0 for other in roles)


def check_unknown_header(table: pa.Table, location: str, is_strict: bool) -> list[str]:
    """Return a note if the first row of `table` may be a header; with `is_strict`, raise if it likely is."""
    if len(table) < 3:
        return []
    indices = 0, *range(1, len(table), len(table) // SAMPLE_ROW_COUNT + 1)
    header, *rows = ([column[index].as_py() for column in table.columns] for index in indices)
    if (
        not all(re.fullmatch(r"[^\d/:]+\d?", label) for label in header)
        or all(len(row[0]) == 1 and row[0].isalpha() for row in [header, *rows])  # a toy graph of letters
        or any(_is_repeated(table, *cell) for cell in zip(header, table.column_names, strict=True))
    ):
        return []

    def is_outlier(index: int) -> bool:
        """Return whether the first cell of column `index` is generic, or unlike the cells below it."""
        return (
            bool(_GENERIC_NAME.search(header[index]) or _CLASS_NAME.fullmatch(header[index]))
            or all(re.search(r"\d\d|^\d|[/:]", row[index]) for row in rows)
            or 4 * len(table[index][1:].unique()) <= 3 * (len(table) - 1)
        )

    problem = f"{location}: the first row shares no label with the others, like a header"
    # In a sparse list of triples an isolated row is normal, so an error needs more evidence.
    is_header_likely = sum(map(is_outlier, range(len(header)))) >= len(header) - 1
    if is_strict and (is_header_likely or "".join(header).lower() in ("abc", "xyz")):
        error = create_columns_error(problem, header, rows)
        raise KgelibError(f"{error} If the row is data, pass the indices of the columns.")
    return [f"{problem}. If it is a header, pass its names as `columns`."]


def check_column_order(table: pa.Table, location: str) -> None:
    """Raise if the labels of `table` show that its first or last column holds the relations."""
    step = max(len(table) // 16, 4096)
    sample = pa.concat_tables([table.slice(start, 4096) for start in range(0, len(table) + 1, step)])
    for outer, other, order in ("tail", "head", [0, 2, 1]), ("head", "tail", [1, 0, 2]):
        if all(_holds_relations(rows[outer], rows["relation"], rows[other]) for rows in (sample, table)):
            raise KgelibError(
                f"{location}: two columns share labels and column {order[1]} shares "
                f"none, so it appears to hold the relations. Pass columns={order}, or {order[::2]} if it "
                "holds weights. If the order is head, relation, tail after all, pass the indices 0, 1, 2."
            )


def _holds_relations(outer: pa.ChunkedArray, middle: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Return whether `middle` and `other` share many labels and `outer` shares none with either."""
    middle = middle.unique()
    shared = other.filter(pc.is_in(other, middle)).unique()
    if not len(shared) or len(middle) < 2:
        return False
    outer, other = outer.unique(), other.unique()
    if pc.any(pc.is_in(outer, pa.concat_arrays([middle, other, pa.array(["?"], other.type)]))).as_py():
        return False  # a column of question marks is the one that a file of queries asks for
    has_few_labels, is_mostly_shared = len(outer) <= len(shared), 2 * len(shared) > len(other)
    if not pc.all(pc.utf8_is_digit(middle)).as_py():
        return has_few_labels or is_mostly_shared or (len(shared) > 20 and len(outer) < len(middle))
    # Integer entity ids and relation ids overlap by coincidence, so they need stronger evidence.
    is_text = not pc.all(pc.utf8_is_digit(outer)).as_py()
    return sum([has_few_labels and is_text, is_mostly_shared, len(shared) > 20]) >= 2


def _find_named_roles(header: Sequence[str], rows: Rows) -> dict[str, int]:
    """Map each role that `header` names to its column index; `rows` decides the ambiguous names."""
    if not header:
        return {}
    indices = {normalize_name(name): index for index, name in reversed(list(enumerate(header)))}

    def find_index(*stems: str, suffixes: Sequence[str] = _SUFFIXES) -> int | None:
        return next((indices[a + b] for a, b in product(stems, suffixes) if a + b in indices), None)

    roles = {"head": find_index(*_HEAD_NAMES), "tail": find_index(*_TAIL_NAMES)}
    relations = [find_index(*RELATION_NAMES, suffixes=[""]), find_index(*RELATION_NAMES)]
    for pair in _NAME_PAIRS:
        head, tail = map(find_index, pair)
        if head is None or tail is None:
            continue
        cells = [cell for cell in _get_cells(rows, head) if cell]
        if pair in _INTERVAL_PAIRS and len(header) > 4 and cells and all(map(_DATE.fullmatch, cells)):
            continue  # the period in which a triple holds
        roles = {"head": head, "tail": tail}
        relations = [find_index(_PREFERRED_RELATION_NAMES.get(pair, "relation")), *relations]
        for index in (indices[name] for name in _AMBIGUOUS_RELATION_NAMES if name in indices):
            if not rows or {*map(str.lower, _get_cells(rows, index))} - {"", "directed", "undirected"}:
                relations.append(index)
        break
    roles["relation"] = next((index for index in relations if index is not None), None)
    roles["negated"] = find_index(*_NEGATION_NAMES, suffixes=[""])
    roles["split"] = indices.get("split")
    subset = find_index("set", "subset", "partition", "dataset", suffixes=[""])
    if subset is not None and rows and {*map(str.lower, _get_cells(rows, subset))} <= SPLIT_NAMES.keys():
        roles["split"] = indices.get("split", subset)
    return {role: index for role, index in roles.items() if index is not None}


def _find_column(column: str | int, header: Sequence[str] | None, rows: Rows, location: str) -> int:
    """Return the index of the `column` that the user gave as a name in `header` or as an index."""
    if not isinstance(column, str) and column < max(map(len, [header or (), *rows])):
        return column
    matches = [index for index, name in enumerate(header or ()) if name == column] or [
        index
        for index, name in enumerate(header or ())
        if normalize_name(name) == normalize_name(str(column))
    ]
    if len(matches) != 1:
        raise create_columns_error(f"{location}: {len(matches)} columns match {column!r}", header, rows)
    return matches[0]


def _get_cells(rows: Rows, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _is_attribute(rows: Rows, index: int) -> bool:
    return all(_ATTRIBUTE.fullmatch(cell) for cell in _get_cells(rows, index))
