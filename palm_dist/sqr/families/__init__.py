"""The families of node distributions. To add one, write its module and list it here."""

from palm_dist.errors import require_choice
from palm_dist.sqr.families.base import Family
from palm_dist.sqr.families.bernoulli import Bernoulli
from palm_dist.sqr.families.exponential import Exponential
from palm_dist.sqr.families.gaussian import Gaussian
from palm_dist.sqr.families.poisson import Poisson

__all__ = ["FAMILIES", "Family", "family_named"]

# From the narrowest support to the widest: an error suggests the first that holds the data.
FAMILIES: dict[str, Family] = {
    family.name: family for family in (Bernoulli(), Poisson(), Exponential(), Gaussian())
}


def family_named(name: str) -> Family:
    require_choice("family", name, FAMILIES)
    return FAMILIES[name]
