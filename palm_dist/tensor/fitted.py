"""A tensor model's parameters, and the samples, scores and operators that they give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from scipy.sparse.linalg import LinearOperator
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.errors import InputError, require_count, require_room
from palm_dist.io.source import Axis, Source
from palm_dist.model.base import root_seed
from palm_dist.nuisance.cycles import as_setting
from palm_dist.tensor import storage
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.mean import NO_DRIFT, Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.distribution.normal import checked_factors, equal_smallest_eigenvalues
from palm_dist.tensor.distribution.sparse_normal import quickest_normal, tensor_normal
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fields import queries
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.fields.phases import estimated_times
from palm_dist.tensor.fields.times import TrainingTimes
from palm_dist.tensor.forecasting.methods import ForecastMethods


class FittedTensorModel(ForecastMethods):
    """`TensorGraphicalModel` describes the attributes."""

    psi_: list[Array]
    scales_: list[Array]
    alpha_: Array
    mean_: Array
    scale_: float
    _regression: Mean = NO_DRIFT
    _clock: TrainingTimes | None = None
    _pair_scales: Any = None  # packed, or with a long mode `PairScales`
    _statistics: pd.DataFrame | None = None
    _has_modes = True
    _from_format_2 = staticmethod(storage.from_format_2)
    _power: ClassVar[int]

    @classmethod
    def from_parameters(cls, psi: Sequence[Any], mean: Any = 0.0) -> Self:
        """The model with these factors: symmetric matrices whose Kronecker sum is not singular."""
        model = cls()
        model.psi_ = equal_smallest_eigenvalues(checked_factors(psi, cls._power))
        sizes = tuple(factor.shape[0] for factor in model.psi_)
        mean = np.asarray(mean, dtype=np.float64)
        if mean.shape not in [(), sizes] or not np.isfinite(mean).all():
            raise InputError(f"mean must be finite, and a number or of shape {sizes}.")
        model.mean_, model.alpha_ = np.full(sizes, mean), np.zeros(len(sizes))
        model.scales_ = [np.ones(size) for size in sizes]
        model.scale_ = math.sqrt(model._field().normal.mean_variance)
        model.converged_, model.n_passes_ = True, 0
        model.history_ = pd.DataFrame(
            columns=["passes", "objective", "residual", "edges"], dtype=float
        )
        model._set_axes(tuple(Axis(size) for size in sizes))
        return model

    @property
    def cycles_(self) -> list[str]:
        check_is_fitted(self)
        return as_setting(self._regression.cycles.terms if self._regression.cycles else ())

    @property
    def rescale_(self) -> list[int]:
        return [k for k, scales in enumerate(self.scales_) if not np.isin(scales, (0, 1)).all()]

    @property
    def pair_alphas_(self) -> list[Array]:
        found, modes = self._pair_scales, list(enumerate(self.psi_))
        if found is None:
            scales = [f.astype(bool) if sp.issparse(f) else np.ones(f.shape) for _, f in modes]
        elif isinstance(found, PairScales):
            scales = [found.matrix(k, factor) for k, factor in modes]
        else:
            scales = Packing(self.mean_.shape).split(found)
        return [alpha * matrix for alpha, matrix in zip(self.alpha_, scales, strict=True)]

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`psi_` as labelled tables, by mode."""
        check_is_fitted(self)
        return {
            axis.name or k: _labelled(factor, axis.labels_or_positions())
            for k, (axis, factor) in enumerate(zip(self.axes_, self.psi_, strict=True))
        }

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        covariates: Any = None,
        times: Any = None,
        lazy: bool = False,
    ) -> Any:
        """Exact draws, of shape (n_samples, d_1, …, d_K).

        Parameters
        ----------
        covariates
            A row for each sample, or one for all. By default, the training data's average.
        times
            If cycles were removed: when each sample is, or starts. By default, the training
            samples' times in turn.
        lazy
            Give the same draws as a dask array, which may be larger than memory.
        """
        require_count("n_samples", n_samples)
        if not lazy:  # the chunks, and their concatenation
            needed = 16 * int(n_samples) * self._field().mean.average.size
            require_room(needed, f"Drawing {n_samples:,} samples", "Draw fewer, or give lazy=True.")
        field, design = self._field(), self._design_for(covariates, n_samples)
        clock = self._clock and self._clock.for_draws(times, n_samples)

        def aligned(rows: Array) -> dict[str, Array]:
            found = {} if clock is None else {"time": clock[rows % len(clock)]}
            return found if design is None else found | {"design": design[rows, np.newaxis]}

        seed = root_seed(random_state)
        samples = queries.lazy_samples(field, aligned, n_samples, seed)
        return samples if lazy else queries.computed(samples)

    def score_samples(self, X: Any, *, covariates: Any = None) -> Array:
        """The log-density of each sample's observed entries, given its covariates and its time.

        It is exact, but for a seeded estimate of one term where a sample has over 1,024 gaps.
        """
        source = self._open_samples(X, covariates)
        self._require_same_axes(source)
        return queries.log_densities(self._field(), self._with_times(source))

    def score(self, X: Any, y: None = None, *, covariates: Any = None) -> float:
        """The mean log-likelihood of the samples in `X`."""
        return float(np.mean(self.score_samples(X, covariates=covariates)))

    def precision_operator(self) -> LinearOperator:
        """Ω, acting on samples flattened in C order."""
        return self._operator(self._field().precision_product)

    def covariance_operator(self) -> LinearOperator:
        """Ω⁻¹, acting on samples flattened in C order."""
        return self._operator(self._field().covariance_product)

    def _edge_table(self) -> pd.DataFrame:
        table = edge_table(self.psi_)
        return table if self._statistics is None else table.assign(**self._statistics)

    @property
    def _mean(self) -> Mean:
        return replace(self._regression, average=self.mean_)

    def _with_times(self, source: Source) -> Source:
        """New data, with `aligned["time"]` if the model has cycles."""
        if (clock := self._clock) is None:
            return source
        if "time" in (source := clock.attach(source)).aligned or not clock.is_estimable:
            return source
        return source.aligning(time=estimated_times(self._field(to_predict=True), clock, source))

    def _operator(self, product: Callable[[Array], Array]) -> LinearOperator:
        shape, size = self.mean_.shape, self.mean_.size

        def apply(columns: Array) -> Array:
            tensors = np.asarray(columns, np.result_type(columns, np.float64)).T.reshape(-1, *shape)
            return product(tensors).reshape(-1, size).T

        return LinearOperator((size, size), apply, apply, apply, np.float64, apply)

    def _field(self, to_predict: bool = False) -> Field:
        check_is_fitted(self)
        factors = self._predictive if to_predict and self._predictive else self.psi_
        normal = (quickest_normal if to_predict else tensor_normal)(factors, self._power)
        return Field(normal, self._mean, self.scales_)

    def _to_dataset(self) -> xr.Dataset:
        return storage.to_dataset(self)

    def _read_dataset(self, content: xr.Dataset) -> None:
        storage.read_dataset(self, content)


def _labelled(factor: Any, labels: Array) -> pd.DataFrame:
    if not sp.issparse(factor):
        return pd.DataFrame(factor, labels, labels)
    table: pd.DataFrame = pd.DataFrame.sparse.from_spmatrix(factor, labels, labels)
    return table.fillna(0.0)
