"""What a fitted model and a fitted search both offer: their graphs, and a summary of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr

from palm_dist.display.summary import Summary
from palm_dist.graphs.mode_graph import ModeGraph


class GraphEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Once it is fitted, a notebook shows what it found in place of scikit-learn's diagram."""

    @abstractmethod
    def _graphs(self) -> list[ModeGraph]:
        """The fitted graph of each mode."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if sklearn.get_config()["display"] == "text":
            raise AttributeError('There is no HTML under set_config(display="text").')
        if hasattr(self, "n_passes_"):
            return lambda: self._summary().html()
        return lambda: str(estimator_html_repr(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        page = getattr(self, "_repr_html_", None)
        return {"text/plain": repr(self)} | ({"text/html": page()} if page else {})
