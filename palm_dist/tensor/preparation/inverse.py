"""The way back from a fit to prepared samples, to the data as the user gave them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scipy.special

from palm_dist.arrays import Array
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.fields.field import taken
from palm_dist.tensor.fields.scales import outer_product
from palm_dist.tensor.preparation.transform import SampleTransform


@dataclass(frozen=True)
class InverseTransform:
    """For samples that were fitted as they are: it changes nothing."""

    source: Source

    def scales(self) -> list[Array]:
        return [np.ones(size) for size in self.source.shape[1:]]

    def matrices(self, matrices: Sequence[Array]) -> list[Array]:
        """One per mode, such as the factors."""
        return list(matrices)

    def mean(self, fitted: Mean) -> Mean:
        return fitted

    def edges(self, table: pd.DataFrame, statistics: pd.DataFrame | None) -> pd.DataFrame:
        """An `edge_table` of the fit, with the `statistics` of its refit if there are any."""
        return table if statistics is None else table.assign(**statistics)

    def notes(self) -> Iterator[str]:
        yield from ()


@dataclass(frozen=True)
class PreparedInverse(InverseTransform):
    """`counts` says in how many samples each entry was observed. See `Observed` for `shares`."""

    preparation: SampleTransform
    counts: Array
    shares: list[Array] | None
    rounds: int
    is_settled: bool

    def scales(self) -> list[Array]:
        whole = [np.zeros(size) for size in self.counts.shape]
        for scales, kept, found in zip(whole, self._kept, self.preparation.scales, strict=True):
            scales[kept] = found
        return whole

    def matrices(self, matrices: Sequence[Array]) -> list[Array]:
        """Each dropped slice is an isolated node, whose diagonal changes no edge's strength."""
        whole = []
        for matrix, kept, size in zip(matrices, self._kept, self.counts.shape, strict=True):
            entries, dropped = sp.coo_array(matrix), np.isin(np.arange(size), kept, invert=True)
            placed = sp.csr_array(
                (entries.data, (kept[entries.row], kept[entries.col])), (size,) * 2
            )
            placed += sp.diags_array(dropped * matrix.diagonal().mean())
            whole.append(placed if sp.issparse(matrix) else placed.toarray())
        return whole

    def mean(self, fitted: Mean) -> Mean:
        average = np.where(self.counts > 0, self.preparation.mean.average, np.nan)
        found = fitted.average * outer_product(self.preparation.scales)
        # The entries of a single sample share their mean, so it is known where they are missing.
        is_known = (taken(self.counts, self._kept) > 0) | (len(self.source) == 1)
        average[np.ix_(*self._kept)] = np.where(is_known, found, np.nan)
        return replace(self.preparation.mean, average=average)

    def edges(self, table: pd.DataFrame, statistics: pd.DataFrame | None) -> pd.DataFrame:
        """Gaps cost a pair information, which the noise allows for, and their draws add as much."""
        ends, widening = table[["source", "target"]].to_numpy(int, copy=True), np.ones(len(table))
        for k, kept in enumerate(self._kept):
            rows = table["mode"].to_numpy() == k
            if self.shares is not None:
                widening[rows] = self.shares[k][ends[rows]].prod(axis=1) ** -0.5
            ends[rows] = kept[ends[rows]]
        if statistics is not None and self.shares is not None:
            scores = scipy.special.ndtri(statistics["p_value"] / 2) / widening
            statistics = statistics.assign(
                stderr=statistics["stderr"] * widening, p_value=2 * scipy.special.ndtr(scores)
            )
        return super().edges(table.assign(source=ends[:, 0], target=ends[:, 1]), statistics)

    def notes(self) -> Iterator[str]:
        counts, samples = self.counts, len(self.source)
        if self.shares is not None:
            never = np.mean(counts == 0) * (samples > 1)
            yield (
                f"{100 * (1 - counts.mean() / samples):.3g}% of the values are missing. The fit "
                f"drew them from the model, in {self.rounds} rounds."
                + (
                    f" {100 * never:.3g}% of the entries never have one, and stay NaN."
                    if never
                    else ""
                )
            )
        for k, (axis, scales) in enumerate(zip(self.source.axes[1:], self.scales(), strict=True)):
            mode, found = axis.name or f"mode {k}", scales[scales > 0]
            if len(dropped := axis.labels_or_positions()[scales == 0]):
                yield (
                    f"{len(dropped)} slice(s) of {mode} are wholly missing or constant, and have "
                    f"no edges: {listing(list(dropped))}."
                )
            if (found != 1).any():
                ratio = found.max() / found.min()
                yield (
                    f"Each slice of {mode} has its own scale, the largest "
                    f"{ratio:,.{int(ratio < 10)}f} times the smallest. Results are in the "
                    "data's units; rescale=False (--rescale none) gives all the slices one scale."
                )
        if not self.is_settled:
            yield f"The gaps and scales were still changing after {self.rounds} rounds."

    @property
    def _kept(self) -> Sequence[Array]:
        return self.preparation.kept
