"""Values of settings that more than one model takes, and their form in a saved store."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from palm_dist.errors import InputError


@dataclass(frozen=True)
class NoiseMultiple:
    """As `alpha`: each pair's threshold is `factor` times the one that "auto" would give it.

    The best model of an `AlphaSearch` has one, so that its clone finds the same graph.
    """

    factor: float

    def __post_init__(self) -> None:
        if not (isinstance(self.factor, Real) and 0 < self.factor < math.inf):
            raise InputError(f"A NoiseMultiple must be a number above 0; got {self.factor!r}.")


def noise_multiple(alpha: Any) -> float | None:
    """None unless `alpha` follows the noise."""
    if isinstance(alpha, NoiseMultiple):
        return alpha.factor
    return 1.0 if is_auto(alpha) else None


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def plain_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """In the types that JSON has."""
    return {name: _plain(value) for name, value in parameters.items()}


def stored_parameters(plain: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `plain_parameters`."""
    return {
        name: NoiseMultiple(value["noise_multiple"]) if isinstance(value, dict) else value
        for name, value in plain.items()
    }


def _plain(value: Any) -> Any:
    if isinstance(value, NoiseMultiple):
        return {"noise_multiple": float(value.factor)}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()
