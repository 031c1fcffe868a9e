"""The log-density of samples that are too large for a worker."""

import math

import numpy as np

from palm_dist.arrays import Array, constant_of
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.io.source import Source
from palm_dist.tensor.distribution.sparse_normal import SparseNormal
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.long_modes.passes.plan import Plan
from palm_dist.tensor.long_modes.passes.stored import StoredSamples, too_large

# A task that scores a whole sample holds so many bytes for each entry.
WHOLE_BYTES = 64


def needs_slabs(source: Source, runner: Runner) -> bool:
    memory, sample = runner.worker_memory, source.select(0, 1)
    return WHOLE_BYTES * math.prod(sample.shape) > memory >= Plan.least_memory(sample)


def log_densities(field: Field, source: Source, runner: Runner) -> Array:
    """One pass for each sample."""
    if source.window or field.mean.effects is not None or not all(map(np.all, field.scales)):
        needs = "Scores with windows, covariates, cycles or dropped slices"
        raise too_large(source, needs, "Score on threads")
    average, entries = field.mean.average, math.prod(source.shape[1:])
    mean = average if (constant := constant_of(average)) is None else constant
    shipped = mean.nbytes if isinstance(mean, np.ndarray) else 0
    StoredSamples.require_memory(source.select(0, 1), runner, shipped)
    normal, forms = SparseNormal(field.normal.factors, field.normal.power), []
    for i in range(len(source)):
        with runner.scope():
            passes = Passes(source.select(i, i + 1), runner)
            samples = StoredSamples.of(passes, normal.power, mean=mean, scales=field.scales)
            normal.sweep(samples.compute)
            forms.append(samples.quadratic_form(samples.packing.join(normal.factors)))
        if not math.isfinite(forms[-1]):
            needs = f"Sample {i}, or the model's mean, holds NaN or infinity. Scores with gaps"
            raise too_large(source, needs, "Replace such values")
    jacobian = entries * sum(np.log(scales).mean() for scales in field.scales)
    peak = (normal.log_determinant - entries * math.log(2 * math.pi)) / 2 - jacobian
    return np.asarray(peak - np.array(forms) / 2)
