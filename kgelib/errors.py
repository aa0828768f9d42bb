"""Errors in the user's input or settings."""

from collections.abc import Iterable
from difflib import get_close_matches


class KgelibError(Exception):
    """Invalid input or settings. The message names the cause and how to fix it."""


def create_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> KgelibError:
    """Return the error for a `name` of some `kind` that is not in `known`, suggesting the closest names."""
    known = list(known)
    nearest = get_close_matches(str(name), known, n=3)
    if nearest:
        return KgelibError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, nearest))}?")
    choices = f" Choose from {', '.join(map(repr, known))}." if 0 < len(known) <= 40 else ""
    return KgelibError(f"Unknown {kind} {name!r}.{choices}")


def check_format(version: object, newest_version: int, source: object) -> None:
    """Raise unless the format `version` of the file `source` is from 1 to `newest_version`."""
    if not isinstance(version, int) or not 1 <= version <= newest_version:
        raise KgelibError(
            f"{source} has format {version!r}, and this kgelib reads formats up to {newest_version}. "
            "Upgrade kgelib."
        )
