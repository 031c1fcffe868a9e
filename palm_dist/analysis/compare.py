"""`compare`: which edges differ between two groups of samples.

One model is fitted to both groups, with a mean for each. Where an edge differs, the residuals of
its two ends correlate differently in the two groups, by about the difference in its strength.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError, require_rate
from palm_dist.graphs.tables import labelled_edges
from palm_dist.io.axes.row_data import names_in
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.model.base import GraphicalModel
from palm_dist.stats.fdr import q_values
from palm_dist.stats.two_sample import Batches, compare_correlations, diffuse_p_value

# Enough for Student's law to be nearly normal, and few enough to span any autocorrelation.
BATCHES, FEWEST_IN_A_GROUP = 64, 16
# One pass brings back at most this many sums; a wider graph takes several.
SUMS_PER_PASS = 2**24
# With so many values of a node, each sample has a correlation of its own, and an equal say. A few
# wild samples would otherwise make up most of the noise.
ENOUGH_FIBRES = 32
_RESIDUAL_ENTRIES = 2**21


class Band(NamedTuple):
    """The pairs (a, b) of one mode with a in `rows` and b > a."""

    mode: int
    rows: slice


def compare(
    estimator: GraphicalModel,
    X: Any,
    groups: Any,
    blocks: Any = None,
    *,
    fdr: float = 0.05,
    covariates: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """The pairs of nodes whose edge differs between two groups of samples, surest first.

    Parameters
    ----------
    estimator
        Any palm_dist model. It is not changed.
    X, covariates, exposure
        As `estimator.fit` takes them.
    groups
        One of two values for each sample, or the name of a column, `obs` field or coordinate.
    blocks
        Likewise: samples with the same value are not independent, as a subject's trials are not.
        Without it, neighbouring samples of a group are kept together.
    fdr
        The false discovery rate of the pairs that are listed. 1 lists them all.

    Returns
    -------
    DataFrame
        `mode` for tensors, `source`, `target`, then the `difference` in strength, its `stderr`
        and its `q_value`. `attrs["groups"]` names the two groups: the difference is the second's
        strength less the first's. `attrs["p_value"]` tests that the graphs differ at all, and
        `attrs["notes"]` are those of the fit to both groups.
    """
    if not isinstance(estimator, GraphicalModel):
        raise InputError(f"estimator must be a palm_dist model; got {estimator!r}.")
    require_rate("fdr", fdr)
    source, group, block = _open_grouped(X, groups, blocks, covariates, exposure)
    numbers, batches = _batches(source, group, block)
    model = clone(estimator).fit(source)
    found, gram, pairs = [], np.zeros((len(batches.sizes),) * 2), 0
    with Runner() as runner:
        passes, residuals, sensitivity = model._residuals(source, runner)
        plan = list(_bands(source.shape[1:], len(batches.sizes)))
        # Over many pairs single precision halves the time, and errs far less than chance does.
        dtype = np.float32 if len(plan) > 1 else np.float64
        size = math.prod(source.shape) * np.dtype(dtype).itemsize
        derive = partial(_residual_slab, residuals, dtype)
        passes = passes.derived(derive, size, is_costly=len(plan) > 1)
        shared = runner.share(numbers)
        for bands in plan:
            last = {"finish": _tested, "finish_arguments": (bands, batches, fdr)}
            tests = passes.reduce("compare", _batch_sums, shared, bands, combine=_merge, **last)
            for table, products, count in tests:
                gram, pairs = gram + products, pairs + count
                found.append(table)
    if not pairs:
        raise InputError(f"{source.name} has no two nodes to join.")
    table = pd.concat(found, ignore_index=True)
    # One test sees a few large differences, and the other many small ones.
    overall = 2 * min(pairs * table["p_value"].min(), diffuse_p_value(gram, batches))
    table["q_value"] = q_values(table["p_value"].to_numpy(), pairs)
    table[["difference", "stderr"]] /= sensitivity
    # Pairs are labelled as edges are, which come in order of strength.
    table = table.assign(strength=1 / (table.pop("p_value") + np.finfo(float).tiny))
    result = labelled_edges(model._graphs(table[table["q_value"] <= fdr])).drop(columns="strength")
    result.attrs = {
        "groups": group.categories.tolist(),
        "p_value": min(1.0, float(overall)),
        "notes": model.notes_,
    }
    return result


def _open_grouped(
    X: Any, groups: Any, blocks: Any, covariates: Any, exposure: Any
) -> tuple[Source, pd.Categorical, Array]:
    """The data with the group among their covariates; each row's group; and its block."""
    names = [name for given in (groups, blocks, covariates) for name in names_in(given)]
    own = X.aligned.get("covariates") if isinstance(X, Source) else None
    source = open_source(X, covariates=names, exposure=exposure)

    def table(given: Any) -> pd.DataFrame:
        return open_source(source, covariates=given).aligned["covariates"]

    def column(given: Any, what: str) -> pd.Series:
        if given is None or (found := table(given)).shape[1] != 1:
            raise InputError(f"{what} must be one value per sample, or one name.")
        return found.iloc[:, 0]

    group = pd.Categorical(column(groups, "groups")).remove_unused_categories()
    if len(group.categories) != 2:
        raise InputError(
            f"compare needs two groups, but found {len(group.categories)}: "
            f"{listing(group.categories)}. Keep the samples of two."
        )
    block = np.arange(len(group)) if blocks is None else pd.factorize(column(blocks, "blocks"))[0]
    if covariates is not None:
        own = table(covariates)
    elif own is not None:
        own = own.drop(columns=names, errors="ignore")
    adjusted = pd.concat([own, pd.DataFrame({"compared group": group})], axis=1)
    return source.aligning(covariates=adjusted), group, block


def _batches(source: Source, group: pd.Categorical, block: Array) -> tuple[Array, Batches]:
    """Each sample's batch: whole blocks of one group. A window across two groups has −1."""
    by_sample = source.aligning(covariates=None, group=group.codes, block=block).read_aligned()
    codes, block = (by_sample[name].reshape(len(source), -1) for name in ("group", "block"))
    numbers, in_second = np.full(len(source), -1), list[bool]()
    for code, name in enumerate(group.categories):
        members = np.flatnonzero((codes == code).all(axis=1))
        units = pd.factorize(block[members, 0])[0]
        distinct = int(len(members) * source.distinct_samples / len(source))
        if (available := min(len(np.unique(units)), distinct)) < 3:
            raise InputError(
                f"The group {name!r} has {available} independent sample(s) or block(s), but needs "
                "at least 3, and many more to show a difference."
            )
        count = min(available, max(FEWEST_IN_A_GROUP, BATCHES * len(members) // len(source)))
        numbers[members] = len(in_second) + units * count // (units.max() + 1)
        in_second += [bool(code)] * count
    return numbers, Batches(np.bincount(numbers[numbers >= 0]), np.array(in_second))


def _bands(sizes: tuple[int, ...], batches: int) -> Iterator[list[Band]]:
    """All the pairs, in lists that one pass can serve."""
    bands, room = list[Band](), SUMS_PER_PASS // batches
    for mode, size in enumerate(sizes):
        start = 0
        while start < size - 1:
            if bands and room < size - start:
                yield bands
                bands, room = [], SUMS_PER_PASS // batches
            stop = min(size, start + max(1, room // (size - start)))
            bands.append(Band(mode, slice(start, stop)))
            room, start = room - (stop - start) * (size - start), stop
    if bands:
        yield bands


def _residual_slab(residuals: Callable[[Slab], Array], dtype: Any, slab: Slab) -> Slab:
    result = np.empty(slab.values.shape, dtype)
    step = max(1, _RESIDUAL_ENTRIES // math.prod(result.shape[1:]))
    for start in range(0, len(result), step):
        part = slab.rows(slice(start, start + step))._replace(start=slab.start + start)
        result[start : start + step] = residuals(part)
    return slab._replace(values=result)


def _batch_sums(slab: Slab, numbers: Array, bands: list[Band]) -> dict[int, list[Array]]:
    """By batch and band: the summed products of the residuals, with their squares as a last row."""
    own = numbers[slab.start :][: len(slab.values)]
    batches = np.unique(own[own >= 0]).tolist()
    return {b: [_products(slab.values[own == b], band) for band in bands] for b in batches}


def _products(residuals: Array, band: Band) -> Array:
    nodes = np.moveaxis(residuals, band.mode + 1, 0)[band.rows.start :]
    nodes = nodes.reshape(len(nodes), len(residuals), -1)
    if nodes.shape[2] >= ENOUGH_FIBRES:
        norms = np.linalg.norm(nodes, axis=2, keepdims=True)
        nodes = nodes / np.where(norms > 0, norms, 1)
    nodes = nodes.reshape(len(nodes), -1)
    sums = np.empty((band.rows.stop - band.rows.start + 1, len(nodes)), nodes.dtype)
    np.matmul(nodes[: len(sums) - 1], nodes.T, out=sums[:-1])
    sums[-1] = np.einsum("ij,ij->i", nodes, nodes)
    return sums


def _merge(left: dict[int, list[Array]], right: dict[int, list[Array]]) -> dict[int, list[Array]]:
    both = {b: list(map(np.add, left[b], right[b])) for b in left.keys() & right.keys()}
    return left | right | both


def _tested(
    sums: dict[int, list[Array]], bands: list[Band], batches: Batches, fdr: float
) -> list[tuple[pd.DataFrame, Array, int]]:
    """For each band: the pairs that may be listed, the batches' inner products, and all pairs."""
    results = []
    for k, band in enumerate(bands):
        by_batch = [sums[b][k] for b in sorted(sums)]
        found, gram = compare_correlations(by_batch, batches)
        kept, p_values = found.likely(fdr)
        a, b = np.triu_indices(len(by_batch[0]) - 1, 1, by_batch[0].shape[1])
        table = {
            "mode": band.mode,
            "source": a[kept] + band.rows.start,
            "target": b[kept] + band.rows.start,
            "difference": found.difference[kept],
            "stderr": found.stderr[kept],
            "p_value": p_values,
        }
        results.append((pd.DataFrame(table), gram, len(a)))
    return results
