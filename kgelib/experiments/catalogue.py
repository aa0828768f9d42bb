"""The runs behind the book's tables and figures, in the order that they are trained."""

from dataclasses import dataclass, field, replace
from typing import Any

from kgelib.data.benchmarks import TITLES
from kgelib.errors import create_unknown_name_error
from kgelib.models import MODELS
from kgelib.models.reshaping import RESHAPINGS
from kgelib.recipes.registry import (
    DEFAULT_MODEL,
    get_default_recipe,
    get_recipes,
    resolve_paths_settings,
    resolve_settings,
)
from kgelib.reranking.candidates import FEATURE_GROUPS
from kgelib.reranking.settings import PATHS_MODEL, RerankSettings

FULL_EPOCHS, SHORT_EPOCHS = 1500, 500
DROPOUT_RATES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
NEGATIVES = (1, 5, 10, 15, 20, 25)
SEEDS = (0, 1, 2)
PATIENCE = {"patience": 5, "min_gain": 0.001}
UNTIL_CONVERGED = PATIENCE | {"max_minutes": 75}
STRATEGIES = ("random", "average", "mini-loss", "bgd")
SHARDS = (1, 2, 4, 8, 16)
MAPREDUCE_GRAPHS = {name: TITLES[name] for name in ("fb15k", "nell-995", "wn11", "fb13")}
#: The two benchmarks from which inverse relations were removed.
HARD_GRAPHS = {name: TITLES[name] for name in ("fb15k-237", "wn18rr")}
INDUCTIVE_GRAPHS = [f"{base}-v{version}" for base in ("fb237", "wn18rr", "nell") for version in (1, 2)]
PADDINGS, PERMUTATIONS = ("zero", "circular"), (1, 2, 3, 4, 5)
#: The kernel covers the same fraction of the image as the authors'. The rest was selected on validation data.
_CODEX_ABLATION: dict[str, Any] = {
    "dim": 72,
    "kernel": 5,
    "filters": 16,
    "input_dropout": 0.2,
    "hidden_dropout": 0.1,
}
_CODEX_ABLATION |= {"loss": "bce", "dura": 0, "learning_rate": 0.01, "epochs": 30}
#: A 1-x epoch of CoDEx-S has about twice the steps of that 1-N epoch.
K_VS_SAMPLE_SETTINGS: dict[str, Any] = {"regime": "1-x", "negatives": 1000, "visits": 0, "epochs": 15}
GALLERY_GRAPHS = {name: TITLES[name] for name in ("umls", "kinship", "codex-s")}
#: A snapshot, so that a plug-in registered later adds no run to the book.
GALLERY_MODELS = tuple(MODELS)
EQUAL_MODELS = ("cp", "simple", "distmult", "complex", "complex-inverse")
#: The N3 weights that each of `EQUAL_MODELS` tries. None is the default of `fast`, 0.04 on both graphs.
N3_TRIALS = {"fb15k-237": (0.01, 0.02, None, 0.08), "wn18rr": (0.02, None, 0.08, 0.16)}
#: The changes that lead from the text's recipe to `fast` on FB15k-237, each with the values that it replaces.
_CUMULATIVE_CHANGES: dict[str, dict[str, Any]] = {
    "a softmax over shared negatives": {},
    "weights that start near zero": {"init": "uniform"},
    "reciprocal relations": {"reciprocal": False},
    "N3 in place of dropout": {"dropout": 0.2, "n3": 0},
    "half the negatives by frequency": {"popular_share": 0},
    "smaller batches": {"batches": 100, "batch_size": None},
    "a higher, decaying learning rate": {"learning_rate": 0.05, "final_rate": 1},
    "fewer dimensions": {"dim": 200},
}


@dataclass(frozen=True)
class Run:
    """One training run of the book: a benchmark, a model, a recipe with overridden settings, and a seed."""

    dataset: str
    model: str
    recipe: str
    overrides: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    #: For a short run, how it is shortened or scaled down from its source's protocol.
    budget: str | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """The record's path in a results directory, without its suffix."""
        changes = [f"{key}={value}" for key, value in sorted(self.overrides.items())]
        parts = [self.model, self.recipe, *changes, f"seed={self.seed}"]
        return f"{self.dataset}/{','.join(parts)}"

    def resolve_settings(self, graph: dict[str, Any]) -> RerankSettings:
        if self.model == PATHS_MODEL:
            return resolve_paths_settings(self.recipe, graph, self.overrides)
        return resolve_settings(self.recipe, self.model, graph, self.overrides)


def create_ablation_run(
    model: str = "complex-inverse",
    dropout: float = 0.2,
    negatives: int = 10,
    epochs: int = SHORT_EPOCHS,
    dataset: str = "fb15k",
    seed: int = 0,
    **settings: Any,
) -> Run:
    """Return a run of the Complex-InversE paper's sections 4.6 to 4.8. Equal settings give equal names."""
    overrides = {"dropout": float(dropout), "negatives": negatives, "epochs": epochs} | settings
    budget = f"{epochs:,} of {FULL_EPOCHS:,} epochs" if epochs < FULL_EPOCHS else None
    return Run(dataset, model, "paper", overrides, seed, budget)


def create_main_run(dataset: str, recipe: str = "paper") -> Run:
    """Return the run of Complex-InversE in Tables 3 and 4."""
    return Run(dataset, "complex-inverse", recipe, {} if dataset in ("fb15k", "wn18") else UNTIL_CONVERGED)


def create_baseline_run(model: str, dataset: str) -> Run:
    """Return the run of SimplE, ComplEx or DistMult in Tables 3 and 4, under the authors' trainer for it."""
    if model == "simple" and dataset == "fb15k":
        return Run(dataset, model, "paper", create_ablation_run(model, dropout=0).overrides)
    if model != "simple" and dataset in ("fb15k-237", "wn18rr"):
        return Run(dataset, model, "paper-1n", UNTIL_CONVERGED | {"max_minutes": 15})
    return Run(dataset, model, "paper")


def create_transe_run(
    dataset: str = "fb15k", strategy: str | None = None, shards: int = 4, seed: int = 0, **settings: Any
) -> Run:
    """Return a run of TransE by the MapReduce paper's Algorithm 1, or by one of its strategies."""
    mapreduce = {"strategy": strategy, "shards": shards} if strategy else {}
    return Run(dataset, "transe", "margin", mapreduce | settings, seed)


#: A network does not overfit in so few epochs, and validation MRR was higher without dropout.
_SMALL_NETWORK: dict[str, Any] = {"dim": 128, "filters": 16, "valid_sample": 1000}
_SMALL_NETWORK |= {"input_dropout": 0, "channel_dropout": 0, "hidden_dropout": 0}
#: FB15k rewards memorizing a triple's inverse, so these runs have no regularization.
_FB15K_NETWORK = _SMALL_NETWORK | {"dim": 200, "visits": 0.5, "dura": 0, "epochs": 10}
#: The other models of Tables 3 and 4, with the overrides that shorten each run to minutes.
_QUOTED_MODEL_OVERRIDES: dict[tuple[str, str], dict[str, Any]] = {
    ("hole", "fb15k"): {"dim": 256, "epochs": 6},
    ("hole", "wn18"): {"dim": 256},
    ("rgcn", "fb15k"): {"dim": 256, "n3": 0.002, "batch_size": 8192, "edges": 100_000, "epochs": 8},
    ("rgcn", "wn18"): {"dim": 128, "n3": 0.01, "negatives": 512, "learning_rate": 0.03, "epochs": 20},
    ("rgcn", "fb15k-237"): {},
    ("dihedral", "fb15k"): {"dim": 384, "epochs": 12, "n3": 0.05},
    ("dihedral", "wn18"): {"dim": 128},
    ("dihedral", "fb15k-237"): {"dim": 128, "epochs": 6},
    ("dihedral", "wn18rr"): {"dim": 128, "n3": 0.2},
    ("crosse", "fb15k"): {"dim": 384, "epochs": 6, "dropout": 0.1, "n3": 0.002},
    ("crosse", "wn18"): {"dim": 256},
    ("crosse", "fb15k-237"): {"dim": 256, "epochs": 6},
    ("rotate", "fb15k-237"): {},
    ("rotate", "wn18rr"): {"temperature": 0.5, "negatives": 256, "epochs": 20},
    ("minerva", "fb15k-237"): {"entropy": 0.05, "rollouts": 8, "learning_rate": 0.005, "epochs": 5},
    ("conve", "fb15k"): _FB15K_NETWORK,
    ("conve", "wn18"): _SMALL_NETWORK | {"epochs": 20},
    ("interacte", "fb15k"): _FB15K_NETWORK | {"kernel": 3},
    ("interacte", "wn18"): _SMALL_NETWORK | {"kernel": 3, "epochs": 20},
}


def create_quoted_model_run(model: str, dataset: str) -> Run:
    """Return the run of a model of Table 3 or 4 that the Complex-InversE authors only quote."""
    if model == "transe":
        return create_transe_run(dataset)
    recipe = "fast" if "softmax" not in get_recipes(model) else "best" if dataset == "fb15k" else "softmax"
    return Run(dataset, model, recipe, _QUOTED_MODEL_OVERRIDES[model, dataset], budget="our short recipe")


def create_default_run(model: str, dataset: str, seed: int = 0) -> Run:
    """Return a run of `model` with its default settings."""
    return Run(dataset, model, get_default_recipe(model), seed=seed)


def create_reranked_run(dataset: str, recipe: str = "compact", seed: int = 0, **settings: Any) -> Run:
    """Return a reranked run of the default model. With the defaults, it is `kgelib.train(dataset)`."""
    return Run(dataset, DEFAULT_MODEL, recipe, {"rerank": True} | settings, seed)


def create_network_run(model: str, dataset: str) -> Run:
    """Return ConvE or InteractE under the recipe `best`, with its default number of epochs."""
    return Run(dataset, model, "best", budget="our short recipe")


def create_converged_network_run(model: str, dataset: str, seed: int = 0) -> Run:
    """Return ConvE or InteractE under the recipe `best`, with twice its default number of epochs."""
    return Run(dataset, model, "best", {"epochs": 64 if dataset == "wn18rr" else 48}, seed)


def create_authors_network_run(model: str, dataset: str) -> Run:
    """Return ConvE or InteractE under its authors' recipe, stopped after 50 epochs without improvement."""
    return Run(dataset, model, "paper", {"patience": 50 if model == "interacte" else 10, "min_gain": 0.001})


def create_wn18rr_ablation_run(seed: int = 0, **changes: Any) -> Run:
    """Return InteractE on WN18RR under `best`, with `changes` to its reshaping, padding or permutations."""
    defaults = {"reshaping": "chequer", "stripe": 1, "padding": "circular", "permutations": 1}
    overrides = {key: value for key, value in changes.items() if value != defaults[key]}
    return Run("wn18rr", "interacte", "best", overrides, seed, "our short recipe")


def create_codex_ablation_runs(**changes: Any) -> list[Run]:
    """Return a small InteractE on CoDEx-S for each seed. Equal settings give equal names."""
    overrides = _CODEX_ABLATION | {"reshaping": "chequer", "padding": "circular", "permutations": 1} | changes
    # Three seeds left the comparison of these two counts unclear.
    seeds = range(6) if overrides["permutations"] in (2, 3) else SEEDS
    return [
        Run("codex-s", "interacte", "best", overrides, seed, "CoDEx-S, a small network") for seed in seeds
    ]


def create_equal_training_runs(model: str, dataset: str) -> list[Run]:
    return [Run(dataset, model, "fast", {"n3": n3} if n3 else {}) for n3 in N3_TRIALS[dataset]]


def create_default_seed_runs(dataset: str) -> list[Run]:
    return [create_default_run(DEFAULT_MODEL, dataset, seed) for seed in SEEDS]


def create_cumulative_ablation_runs() -> dict[str, Run]:
    """Return a run for each of the cumulative changes: the recipe `fast` with the later changes undone."""
    runs = {"the text's recipe": create_main_run("fb15k-237")}
    for index, change in enumerate(_CUMULATIVE_CHANGES, 1):
        undone = {
            key: value for later in list(_CUMULATIVE_CHANGES.values())[index:] for key, value in later.items()
        }
        runs[change] = Run(
            "fb15k-237", "complex-inverse", "fast", undone, budget="10 epochs" if undone else None
        )
    return runs


def _list_baseline_runs(*datasets: str) -> list[Run]:
    return [
        create_baseline_run(model, dataset)
        for model in ("simple", "complex", "distmult")
        for dataset in datasets
    ]


_TABLE_3 = [create_main_run("fb15k"), create_main_run("wn18")]
_TABLE_4 = [
    create_main_run(name, recipe) for recipe in ("paper", "paper-1n") for name in ("fb15k-237", "wn18rr")
]
#: The released trainer peaks below the printed figures. On WN18RR, 75 minutes would cut its changes short.
_TRAINER_VARIANTS = [
    Run(dataset, "complex-inverse", "paper-1n", stopping | change)
    for dataset, stopping in (("fb15k-237", UNTIL_CONVERGED), ("wn18rr", PATIENCE))
    for change in ({"dropout": 0.4}, {"dropout": 0.5}, {"dim": 50})
]
_TABLE_5 = [
    *(
        create_ablation_run(model, p, epochs=FULL_EPOCHS)
        for model in ("complex-inverse", "simple")
        for p in (0.2, 0.0)
    ),
    create_ablation_run("simple", epochs=FULL_EPOCHS, dim=400),
]
_CONSTANT_RATE: dict[str, Any] = {"final_rate": 1, "epochs": 1000}
#: The TransE paper's own values first, then the recipe's.
_TRANSE_REFERENCE_RUNS = [
    create_transe_run("fb15k", **_CONSTANT_RATE),
    create_transe_run("wn18", dim=20, margin=2, **_CONSTANT_RATE),
    *(create_transe_run(dataset) for dataset in ("wn18", *MAPREDUCE_GRAPHS)),
    create_transe_run("fb13", corruption="uniform"),
    create_transe_run("fb15k", dim=100, margin=2, learning_rate=0.005),
]
_STRATEGIES = [
    create_transe_run(dataset, strategy, shards)
    for shards in (4, 16, 2, 8, 1)
    for dataset in MAPREDUCE_GRAPHS
    for strategy in STRATEGIES
]
#: Higher learning rates and more synchronizations per epoch, and `bgd` without Adagrad.
_STRATEGY_VARIANTS = [
    *(create_transe_run("fb15k", "average", learning_rate=rate) for rate in (0.02, 0.04)),
    *(create_transe_run("fb15k", strategy, syncs=10) for strategy in STRATEGIES),
    *(create_transe_run("fb15k", "bgd", optimizer="sgd", syncs=syncs) for syncs in (1, 10, 100)),
]

_RERANKER_ABLATIONS: list[dict[str, Any]] = [{"omit_features": group} for group in FEATURE_GROUPS]
_RERANKER_ABLATIONS += [{"ranker_valid_triples": 0}]

DEFAULT_CALLS = {
    dataset: create_default_run(DEFAULT_MODEL, dataset)
    for dataset in ("fb15k", "wn18", *HARD_GRAPHS, "kinship", "umls", "codex-s", "wn11", "fb13", "nell-995")
}

#: Each table or figure, with its runs.
EXPERIMENTS: dict[str, list[Run]] = {
    "table-3": _TABLE_3 + _list_baseline_runs("fb15k", "wn18"),
    "table-4": _TABLE_4 + _list_baseline_runs("fb15k-237", "wn18rr"),
    "table-4-changes": _TRAINER_VARIANTS,
    "table-5": _TABLE_5,
    "figure-6": [create_ablation_run(dropout=rate) for rate in DROPOUT_RATES],
    "figure-7": [create_ablation_run(negatives=count) for count in NEGATIVES],
    "seed-noise": [create_ablation_run(seed=seed) for seed in range(10)],
    "wn18-seed-noise": [
        replace(run, seed=seed)
        for seed in SEEDS
        for run in (create_main_run("wn18"), create_baseline_run("simple", "wn18"))
    ],
    "figure-6-full": [create_ablation_run(dropout=rate, epochs=FULL_EPOCHS) for rate in DROPOUT_RATES],
    "figure-7-full": [create_ablation_run(negatives=count, epochs=FULL_EPOCHS) for count in (1, 10)],
    "transe-anchors": _TRANSE_REFERENCE_RUNS,
    "mapreduce-seeds": [
        create_transe_run(dataset, seed=seed) for seed in SEEDS for dataset in MAPREDUCE_GRAPHS
    ],
    "mapreduce-remedies": _STRATEGY_VARIANTS,
    "mapreduce-strategies": _STRATEGIES,
    "mapreduce-strategy-seeds": [
        create_transe_run(dataset, strategy, shards, seed, **changes)
        for dataset in ("wn11", "fb13", "nell-995")
        for seed in SEEDS
        for shards in (4, 16)
        for strategy in STRATEGIES
        for changes in ([{}] if dataset == "nell-995" else [{}, {"syncs": 10}])
    ],
    "mapreduce-nell-seeds": [
        create_transe_run("nell-995", strategy, seed=seed)
        for seed in range(6)
        for strategy in (None, *STRATEGIES)
    ],
    "fast": list(DEFAULT_CALLS.values()),
    "interacte": [
        create_network_run(model, graph) for model in ("interacte", "conve") for graph in HARD_GRAPHS
    ],
    "interacte-converged": [
        create_converged_network_run(model, graph, seed)
        for seed in SEEDS
        for graph in HARD_GRAPHS
        for model in ("interacte", "conve")
    ],
    "interacte-yago": [
        Run("yago3-10", model, "best", {"epochs": 12}, budget="12 epochs of our recipe")
        for model in ("interacte", "conve")
    ],
    "interacte-authors": [create_authors_network_run(model, "wn18rr") for model in ("interacte", "conve")],
    "interacte-wn18rr-ablations": [
        *(
            create_wn18rr_ablation_run(seed, reshaping=reshaping, padding=padding)
            for seed in SEEDS
            for reshaping in RESHAPINGS
            for padding in PADDINGS
        ),
        *(
            create_wn18rr_ablation_run(reshaping="alternate", stripe=stripe, padding=padding)
            for stripe in (2, 5)
            for padding in PADDINGS
        ),
        *(create_wn18rr_ablation_run(permutations=count) for count in PERMUTATIONS[1:]),
    ],
    "interacte-ablations": [
        *(*create_codex_ablation_runs(reshaping=r, padding=p) for r in RESHAPINGS for p in PADDINGS),
        *(*create_codex_ablation_runs(permutations=count) for count in PERMUTATIONS),
        *create_codex_ablation_runs(**K_VS_SAMPLE_SETTINGS),
    ],
    "quoted-models": [
        create_quoted_model_run(*key)
        for key in [("transe", "fb15k"), ("transe", "wn18"), *_QUOTED_MODEL_OVERRIDES]
    ],
    "gallery": [
        create_default_run(m, graph, seed)
        for seed in SEEDS
        for graph in GALLERY_GRAPHS
        for m in GALLERY_MODELS
    ],
    "gallery-patterns": [create_default_run(model, "family") for model in GALLERY_MODELS],
    "equal-training": [
        *(*create_equal_training_runs(model, graph) for graph in HARD_GRAPHS for model in EQUAL_MODELS),
        *(*create_default_seed_runs(graph) for graph in HARD_GRAPHS),
    ],
    "inductive": [Run(dataset, PATHS_MODEL, "fast", seed=s) for s in SEEDS for dataset in INDUCTIVE_GRAPHS],
    "reranked-default": [create_reranked_run(dataset) for dataset in (*DEFAULT_CALLS, "yago3-10")],
    "reranked-ablations": [
        create_reranked_run(dataset, **change) for dataset in HARD_GRAPHS for change in _RERANKER_ABLATIONS
    ],
    "reranked-best": [
        *(create_reranked_run(dataset, "best", seed) for seed in SEEDS for dataset in HARD_GRAPHS),
        *(create_reranked_run(dataset, "best") for dataset in ("fb15k", "wn18", "yago3-10")),
    ],
    "ladder": list(create_cumulative_ablation_runs().values()),
    "best": [
        Run("fb15k", DEFAULT_MODEL, "best"),
        # Without bfloat16, the full recipe would take about an hour.
        Run("fb15k", DEFAULT_MODEL, "best", {"epochs": 20}, budget="20 of 64 epochs"),
        *(Run(dataset, DEFAULT_MODEL, "best") for dataset in ("wn18", *HARD_GRAPHS)),
    ],
}
CHAPTERS: dict[str, tuple[str, ...]] = {
    "results": ("table-3", "table-4", "table-4-changes", "wn18-seed-noise"),
    "quoted": ("quoted-models",),
    "ablation": ("table-5", "seed-noise"),
    "dropout": ("figure-6", "figure-6-full"),
    "negatives": ("figure-7", "figure-7-full"),
    "equal_training": ("equal-training", "ladder", "best"),
    "interacte": ("interacte", "interacte-converged", "interacte-yago", "interacte-authors"),
    "interacte_ablations": ("interacte-ablations", "interacte-wn18rr-ablations"),
    "transe": ("transe-anchors",),
    "mapreduce": (
        "mapreduce-seeds",
        "mapreduce-remedies",
        "mapreduce-strategies",
        "mapreduce-strategy-seeds",
        "mapreduce-nell-seeds",
    ),
    "gallery": ("gallery", "gallery-patterns"),
    "speed": ("fast",),
    "past_the_papers": ("inductive", "reranked-default", "reranked-ablations", "reranked-best"),
}
# A short run goes just before the long one that resumes from its checkpoint, and so costs nothing.
_PRIORITY_RUNS = [
    create_ablation_run(negatives=25),
    *_TABLE_3,
    *_TABLE_4,
    *_TRAINER_VARIANTS,
    create_ablation_run(),
    create_ablation_run(dropout=0),
    create_baseline_run("simple", "fb15k"),
    *_TABLE_5,
    *EXPERIMENTS["figure-6"],
    *EXPERIMENTS["figure-7"],
    *EXPERIMENTS["seed-noise"],
]


def list_runs(chapter: str | None = None) -> list[Run]:
    """Return the runs of `chapter` (`dropout` or `55_dropout`; default: all), most important first."""
    names = tuple(EXPERIMENTS)
    if chapter:
        key = chapter.lstrip("0123456789_")
        if key not in CHAPTERS:
            raise create_unknown_name_error("chapter with recorded runs", chapter, CHAPTERS)
        names = CHAPTERS[key]
    selected = [*EXPERIMENTS[name] for name in names]
    return list({run.name: run for run in _PRIORITY_RUNS + selected if run in selected}.values())


def get_experiment_names(run: Run) -> list[str]:
    return [name for name, members in EXPERIMENTS.items() if run in members]
