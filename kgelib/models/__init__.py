"""The registry of models by name."""

from kgelib.errors import KgelibError, create_unknown_name_error
from kgelib.models.base import Model
from kgelib.models.capse import CapsE
from kgelib.models.conve import ConvE, InteractE
from kgelib.models.convkb import ConvKB
from kgelib.models.crosse import CrossE
from kgelib.models.dihedral import Dihedral
from kgelib.models.hole import HolE
from kgelib.models.minerva import Minerva
from kgelib.models.quate import QuatE
from kgelib.models.rescal import RESCAL
from kgelib.models.rgcn import RGCN
from kgelib.models.rotate import RotatE
from kgelib.models.transe import TransE
from kgelib.models.transh import TransH
from kgelib.models.transr import TransR
from kgelib.models.trilinear import CP, ComplEx, ComplexInversE, DistMult, SimplE
from kgelib.models.tucker import TuckER

MODELS: dict[str, type[Model]] = {
    "complex-inverse": ComplexInversE,
    "simple": SimplE,
    "cp": CP,
    "distmult": DistMult,
    "complex": ComplEx,
    "hole": HolE,
    "rescal": RESCAL,
    "tucker": TuckER,
    "quate": QuatE,
    "dihedral": Dihedral,
    "crosse": CrossE,
    "transe": TransE,
    "transh": TransH,
    "transr": TransR,
    "rotate": RotatE,
    "conve": ConvE,
    "interacte": InteractE,
    "convkb": ConvKB,
    "capse": CapsE,
    "rgcn": RGCN,
    "minerva": Minerva,
}
#: The models that ship with kgelib, whatever is registered later.
BUILT_IN_MODELS = frozendict(MODELS)


def get_model_class(name: str) -> type[Model]:
    """Return the class registered as `name` in `MODELS`, or raise `KgelibError`."""
    if not isinstance(name, str) or name not in MODELS:
        raise create_unknown_name_error("model", name, MODELS)
    return MODELS[name]


def resolve_model_name(model: str | type[Model]) -> str:
    """Return the key of `model` in `MODELS`, and register a new class under its `__name__`.

    Args:
        model: A registered name, or a subclass of `Model`. A new class replaces an earlier plug-in of the
            same name, as when a notebook cell runs again.

    Raises:
        KgelibError: If the name is unknown, or the class would replace a built-in model.
    """
    if not (isinstance(model, type) and issubclass(model, Model)):
        get_model_class(model)
        return model
    name = next((name for name, model_class in MODELS.items() if model_class is model), model.__name__)
    if BUILT_IN_MODELS.get(name, model) is not model and MODELS.get(name) is not model:
        raise KgelibError(f"The class name {name!r} is the name of a built-in model. Rename the class.")
    MODELS[name] = model
    return name
