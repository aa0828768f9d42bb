from kgelib.data.family import FAMILY_PATTERNS, family_graph


def test_same_on_every_platform(family):
    assert family.checksum == "bf7b1ab5b46319469cf815f6a79b4acfc35a710e121281eb907fe3546a95a6e0"
    assert family_graph(seed=1).checksum != family.checksum


def test_relations_show_their_patterns(family):
    pairs = {r: set(zip(f["head"], f["tail"], strict=True)) for r, f in family.to_frame().groupby("relation")}
    reverse = {r: {(b, a) for a, b in pairs[r]} for r in pairs}

    def compose_relations(first, second):
        return {(a, d) for a, b in pairs[first] for c, d in pairs[second] if b == c}

    assert set(pairs) == set(FAMILY_PATTERNS)
    for relation, pattern in FAMILY_PATTERNS.items():
        assert pairs[relation] & reverse[relation] == (pairs[relation] if pattern == "symmetric" else set())
    assert pairs["parent_of"] == reverse["child_of"]
    assert pairs["grandparent_of"] == compose_relations("parent_of", "parent_of")
    assert pairs["aunt_or_uncle_of"] == compose_relations("sibling_of", "parent_of")


def test_every_relation_is_in_every_split(family):
    assert set(family.train[:, 1]) == set(family.valid[:, 1]) == set(family.test[:, 1])
    assert not family.unseen("valid").any() and not family.unseen("test").any()
