import pytest

from kgelib import Graph
from kgelib.data.lookup import describe_unknown_label

LABELS = ["DB01236", "Compound::DB00945", "ABCB1", "/m/027rn", "aspirin", *map(str, range(100, 150))]


@pytest.mark.parametrize(
    ("label", "suggestion"),
    [
        *dict.fromkeys(["DB00236", "DC01236", "Compound::DB00946", "ABCA1", "/m/027rm", "1000"]).items(),
        ("db01236", "DB01236"),
        ("DB00945", "Compound::DB00945"),
        ("Compund::DB00945", "Compound::DB00945"),
        ("asprin", "aspirin"),
    ],
)
def test_a_suggestion_never_changes_the_code_of_an_identifier(label, suggestion):
    hint = f"Did you mean {suggestion!r}?" if suggestion else "It is in no triple of the graph."
    graph = Graph("g", LABELS, ["r"], [], [], [])
    assert describe_unknown_label(graph, "entity", label) == f"Unknown entity {label!r}. {hint}"
