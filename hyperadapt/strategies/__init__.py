"""Ways to make an ordinary index rank by hyperbolic distance. Geometry, and no database."""

from typing import get_args

import msgspec

from hyperadapt.errors import InvalidInputError
from hyperadapt.indexes import parse_settings
from hyperadapt.strategies.balanced import Balanced
from hyperadapt.strategies.base import Strategy
from hyperadapt.strategies.centered import Centered
from hyperadapt.strategies.cosine import Cosine
from hyperadapt.strategies.lift import Lift
from hyperadapt.strategies.native import Native
from hyperadapt.strategies.prefetch import Prefetch
from hyperadapt.strategies.shells import Shells
from hyperadapt.strategies.sign_flip import SignFlip

__all__ = [
    "STRATEGIES", "AnyStrategy", "Balanced", "Centered", "Cosine", "Lift", "Native", "Prefetch",
    "Shells", "SignFlip", "Strategy", "load_strategy", "parse_strategy",
]  # fmt: skip

type AnyStrategy = SignFlip | Centered | Balanced | Cosine | Lift | Prefetch | Shells | Native
STRATEGIES: dict[str, type[AnyStrategy]] = {
    kind.name: kind for kind in get_args(AnyStrategy.__value__)
}


def load_strategy(text: str | bytes) -> AnyStrategy:
    """The strategy that `to_json` wrote."""
    try:
        strategy: AnyStrategy = msgspec.json.decode(text, type=AnyStrategy)
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"this is not a saved strategy: {error}") from None
    return strategy


def parse_strategy(given: str | AnyStrategy) -> AnyStrategy | None:
    """A strategy of one's own from an object, a name, or `prefetch:limit=500`. None is `auto`."""
    if isinstance(given, Strategy):
        return msgspec.structs.replace(given)
    if given == "auto":
        return None
    name, _, listed = str(given).partition(":")
    if name not in STRATEGIES:
        raise InvalidInputError(f"unknown strategy {given!r}: use auto, {', '.join(STRATEGIES)}")
    try:
        return STRATEGIES[name](**parse_settings(listed))
    except TypeError as error:
        raise InvalidInputError(f"cannot read the settings of {given!r}: {error}") from None
