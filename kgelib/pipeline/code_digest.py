"""A digest of a plug-in's code, so that the stored runs of an earlier definition are not reused."""

import dis
import hashlib
import re
from collections.abc import Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from kgelib.models.options import ModelOptions

#: Class attributes that change with a class's position in its file, or that pickling adds.
_IGNORED_ATTRIBUTES = {"__firstlineno__", "__doc__", "__module__", "__slotnames__", "_abc_impl"}
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LIBRARIES = {"builtins", "kgelib", "numpy", "torch"}


def compute_code_digest(model_class: type) -> str:
    """Return a SHA-256 of the code of `model_class` and its bases, and of the globals that this code reads.

    It uses bytecode, since a class from a notebook has no source file. Code outside the modules of those
    classes, and the code of kgelib and torch, count only by name.
    """
    modules = {base.__module__ for base in model_class.__mro__}
    modules = {module for module in modules if module.partition(".")[0] not in _LIBRARIES}
    visited: set[int] = set()

    def describe_value(value: Any) -> Iterator[str]:
        children: Any = []
        if isinstance(value, type | FunctionType):
            yield value.__qualname__
            if value.__module__ in modules and id(value) not in visited:
                visited.add(id(value))
                children = _list_definition(value)
        elif isinstance(value, CodeType):
            yield f"{value.co_code.hex()} {value.co_names}"
            children = value.co_consts
        elif isinstance(value, property | cached_property | classmethod | staticmethod | partial):
            children = [
                getattr(value, name, None) for name in ("fget", "func", "__func__", "args", "keywords")
            ]
        elif isinstance(value, dict | list | tuple):
            children = value.items() if isinstance(value, dict) else value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(repr, value))
        elif isinstance(value, np.ndarray | torch.Tensor):
            yield repr(value.tolist())
        else:
            yield _MEMORY_ADDRESS.sub("", repr(value))
        for child in children:
            yield from describe_value(child)

    return hashlib.sha256("\n".join(describe_value(model_class)).encode(errors="replace")).hexdigest()


def _list_definition(value: type | FunctionType) -> list[Any]:
    """Return the objects that define the class or function `value`."""
    if isinstance(value, FunctionType):
        global_values = {name: value.__globals__.get(name) for name in _list_names(value.__code__)}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, global_values]
    if issubclass(value, ModelOptions):  # the values of options are among a run's settings
        return []
    names = sorted(name for name in vars(value) if name not in _IGNORED_ATTRIBUTES and "__annot" not in name)
    return [value.__bases__, {name: vars(value)[name] for name in names}]


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` and its nested functions read."""
    yield from (item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
