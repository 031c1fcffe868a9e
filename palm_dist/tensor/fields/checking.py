"""Set a tensor model beside its data, entry by entry."""

import functools

import numpy as np
import pandas as pd
import scipy.special

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Axis, Source
from palm_dist.model import check
from palm_dist.tensor.fields import gaps, queries
from palm_dist.tensor.fields.field import Field

MOST_ENTRIES = check.MOST_PAIRED
DRAWS = 2 * check.LEAST_SAMPLES


def comparison(field: Field, source: Source, generator: np.random.Generator) -> pd.DataFrame:
    """`check.comparison` of the entries that vary, or of a random choice of them."""
    entries = np.flatnonzero(field.varies)
    entries = np.sort(generator.choice(entries, min(len(entries), MOST_ENTRIES), replace=False))
    with Runner() as runner:
        stored = queries.checked_passes(source, runner)
        observe, axes = functools.partial(_observed, field, entries), (Axis(2), Axis(len(entries)))
        rows = check.checked_rows(stored.derived(observe, 16 * len(source) * len(entries), axes))
    values, inside = rows.values.swapaxes(0, 1)
    step, draws = max(1, queries.CHUNK_BYTES // field.mean.average.nbytes), []
    for start in range(0, DRAWS, step):  # each is like one of the samples, in its covariates
        like = np.arange(start, min(start + step, DRAWS)) * len(values) // DRAWS
        aligned = {name: array[like] for name, array in rows.aligned.items()}
        drawn = field.draw(len(like), generator, aligned)
        draws.append(drawn.reshape(len(like), -1)[:, entries])
    index = np.unravel_index(entries, source.shape[1:])
    labels = [
        pd.Index(a.labels_or_positions())[i] for a, i in zip(source.axes[1:], index, strict=True)
    ]
    names = list(zip(*labels, strict=True)) if len(labels) > 1 else list(labels[0])
    covered = inside.sum(axis=0) / np.maximum(1, (~np.isnan(values)).sum(axis=0))
    return check.comparison(values, np.concatenate(draws), names, covered)


def _observed(field: Field, entries: Array, slab: Slab) -> Slab:
    """The entries' values, and whether each lies in its interval given all the other entries."""
    count = len(slab.values)
    normal, standardised = field.normal, field.standardised(slab.values, slab.aligned)
    noise = gaps.white_noise(slab.start, count, standardised.shape[1:])
    errors = normal.precision_product(gaps.fill(normal, standardised, noise, gaps.ROUGH))
    reach = scipy.special.ndtri((1 + check.LEVEL) / 2) * np.sqrt(normal.diagonal)
    both = np.stack([slab.values, (np.abs(errors) <= reach) & ~np.isnan(slab.values)], axis=1)
    return slab._replace(values=both.reshape(count, 2, -1)[..., entries])
