"""Resolution of a recipe's name, a model and a graph's statistics to complete settings."""

from kgelib.errors import create_unknown_name_error
from kgelib.models import get_model_class
from kgelib.models.options import Values
from kgelib.recipes.best import create_best_recipe, create_reranked_best_recipe
from kgelib.recipes.fast import create_compact_recipe, create_fast_recipe
from kgelib.recipes.published import create_margin_recipe, create_paper_1n_recipe, create_paper_recipe
from kgelib.reranking.settings import PATHS_MODEL, RerankSettings, create_rerank_recipe
from kgelib.training.settings import Settings, adapt_to_regime, parse_settings

DEFAULT_MODEL = "complex"
#: The learning rate of Adagrad under the strategy `bgd`, as a multiple of the learning rate of SGD.
BGD_LEARNING_RATE_FACTOR = 20
GENERIC_RECIPES = {
    "fast": create_fast_recipe,
    "compact": create_compact_recipe,
    "best": create_best_recipe,
    "paper": create_paper_recipe,
    "paper-1n": create_paper_1n_recipe,
    "margin": create_margin_recipe,
}


def get_recipes(model: str) -> tuple[str, ...]:
    """Return the names of the recipes that the model named `model` supports."""
    return get_model_class(model).recipes.names


def get_default_recipe(model: str, overrides: Values | None = None) -> str:
    """Return the default recipe of `model`, or one for the regime that `overrides` select."""
    model_class, overrides = get_model_class(model), overrides or {}
    if overrides.keys() & {"strategy", "shards", "syncs"} or overrides.get("regime") == "pairwise":
        return "margin"
    if model_class.recipes.default == "margin" and (
        "regime" in overrides or not model_class.has_fused_kernels
    ):
        return "fast"
    return model_class.recipes.default


def resolve_paths_settings(recipe: str, statistics: Values, overrides: Values) -> RerankSettings:
    """Return the validated settings of the model "paths". The arguments are as in `resolve_settings`."""
    if recipe not in (recipes := ("fast", "best")):
        raise create_unknown_name_error(f"recipe for {PATHS_MODEL}", recipe, recipes)
    return parse_settings(create_rerank_recipe(statistics, False, recipe == "best") | overrides, PATHS_MODEL)


def resolve_settings(recipe: str, model: str, statistics: Values, overrides: Values) -> Settings:
    """Return the validated settings of a run.

    Args:
        recipe: The name of a recipe that the model supports.
        model: The model's name in `kgelib.MODELS`.
        statistics: The result of `Graph.stats`.
        overrides: Flat settings that replace the recipe's. A different `regime` also removes the recipe's
            values that do not apply to that regime.

    Raises:
        KgelibError: If a name is unknown, or a setting is invalid or has no effect.
    """
    model_class = get_model_class(model)
    if recipe not in model_class.recipes.names:
        raise create_unknown_name_error(f"recipe for {model}", recipe, model_class.recipes.names)
    create_values = GENERIC_RECIPES.get(recipe, create_fast_recipe)
    if recipe == "best" and overrides.get("rerank"):
        create_values = create_reranked_best_recipe
    values = create_values(model_class, statistics)
    if customize := model_class.recipes.customize:
        values = customize(recipe, values, statistics, overrides)
    if recipe == "margin" and overrides.get("strategy") == "bgd" and overrides.get("optimizer") != "sgd":
        # A row's summed gradient grows with its frequency, so no single SGD learning rate suits all rows.
        learning_rate = round(BGD_LEARNING_RATE_FACTOR * values["learning_rate"], 9)
        values |= {"optimizer": "adagrad", "learning_rate": learning_rate}
    if overrides.get("rerank"):
        values |= create_rerank_recipe(statistics, True, recipe == "best")
    if overrides.get("regime", values["regime"]) != values["regime"]:
        values = adapt_to_regime(values, overrides["regime"])
    return Settings.from_dict(values | overrides, model)
