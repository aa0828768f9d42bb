import json
import pickle
from pathlib import Path

import pytest

import kgelib
from kgelib.recipes.registry import resolve_settings
from kgelib.reranking.settings import RerankSettings
from kgelib.training.settings import Settings, list_setting_fields

RELEASED_MODELS = sorted((Path(__file__).parents[1] / "compatibility" / "format1").glob("*/model.json"))


@pytest.mark.parametrize("path", RELEASED_MODELS, ids=lambda path: path.parent.name)
def test_the_settings_of_a_released_record_keep_their_keys_and_values(path):
    record = json.loads(path.read_text())["record"]
    settings = Settings.from_dict(record["settings"], record["model"])
    assert (
        settings.model_dump() == record["settings"] | {"relation_dim": None} | RerankSettings().model_dump()
    )
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_include_and_exclude_apply_to_the_options(family):
    settings = resolve_settings("fast", "conve", family.stats(), {})
    assert settings.model_dump(include={"dim", "kernel"}) == {"dim": 200, "kernel": 3}
    assert not {"dim", "kernel", "options"} & settings.model_dump(exclude={"dim", "kernel"}).keys()


def test_strings_from_the_command_line_are_converted(family):
    settings = resolve_settings("fast", "tucker", family.stats(), {"relation_dim": "7", "norm": "1"})
    assert settings.options.relation_dim == 7
    assert "relation" in list_setting_fields()["relation_dim"].description


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("transe", set()),
        ("tucker", {"relation_dim"}),
        ("conve", {"filters", "kernel", "permutations", "reshaping", "stripe", "padding"}),
        ("capse", {"filters", "capsule"}),
        ("rgcn", {"layers", "bases", "block"}),
        ("minerva", {"sees_entities"}),
    ],
)
def test_the_structure_has_the_options_that_fix_the_weights(family, model, expected):
    structure = resolve_settings("fast", model, family.stats(), {}).get_structure()
    assert structure.keys() == {"dim", "reciprocal", *expected}


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ("tucker", {"relation_dims": 3}, "Did you mean 'relation_dim'"),
        ("tucker", {"relation_dim": 0}, "Bad setting relation_dim=0"),
        ("complex", {"relation_dim": 3}, "relation_dim=3 has no effect on complex"),
        ("complex", {"options": {}}, "Unknown setting 'options'"),
        ("complex", {"regime": "1-m"}, "Unknown regime '1-m'"),
        ("complex", {"regime": "1-n", "n3": 0.1}, "n3=0.1 has no effect in the regime '1-n'"),
        ("complex", {"regime": "reinforce", "rollouts": 2}, "Path-based"),
    ],
)
def test_an_invalid_setting_is_named(family, model, overrides, message):
    with pytest.raises(kgelib.KgelibError, match=message):
        resolve_settings("fast", model, family.stats(), overrides)


@pytest.mark.parametrize("size", [10**12, 10**20])
@pytest.mark.parametrize(
    ("model", "name"),
    [
        *((model, "dim") for model in ("complex", "rescal", "tucker", "transe", "transr", "rgcn", "minerva")),
        ("tucker", "relation_dim"),
        *(("conve", name) for name in ("filters", "kernel", "permutations")),
        *(("capse", name) for name in ("filters", "capsule", "routing")),
        *(("rgcn", name) for name in ("layers", "bases")),
        *(("minerva", name) for name in ("path_length", "rollouts")),
        ("transe", "shards"),
    ],
)
def test_an_absurd_size_raises(family, model, name, size):
    with pytest.raises(kgelib.KgelibError, match=f"{name}={size}|memory"):
        kgelib.train(family, model, **{name: size})


def test_an_absurd_image_raises_before_its_index_arrays_are_built(family):
    with pytest.raises(kgelib.KgelibError, match="memory"):
        kgelib.train(family, "conve", dim=2 * 10**10)
