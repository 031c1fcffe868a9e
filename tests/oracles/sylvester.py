"""The Sylvester model with dense Kronecker matrices: slow, and obviously right."""

import math

import numpy as np
import scipy.optimize


def kronecker_sum(factors):
    sizes = [len(factor) for factor in factors]
    return sum(
        np.kron(np.kron(np.eye(math.prod(sizes[:k])), factor), np.eye(math.prod(sizes[k + 1 :])))
        for k, factor in enumerate(factors)
    )


def standardise(X, center=True):
    """The covariance of the flattened, standardised samples, and the scale."""
    flat = np.asarray(X, float).reshape(len(X), -1)
    degrees = len(X)
    if center and len(X) > 1:
        flat, degrees = flat - flat.mean(axis=0), len(X) - 1
    elif center:
        flat = flat - flat.mean()
    covariance = flat.T @ flat / degrees
    variance = covariance.diagonal().mean()
    return covariance / variance, math.sqrt(variance)


def smooth_loss(factors, covariance, loss):
    total = kronecker_sum(factors)
    arguments = np.linalg.eigvalsh(total) if loss == "likelihood" else total.diagonal()
    if arguments.min() <= 0:
        return np.inf
    return -np.log(arguments).sum() + np.trace(total @ covariance @ total) / 2


def partial_traces(matrix, sizes):
    """The adjoint of `kronecker_sum`."""
    traces = []
    for k, size in enumerate(sizes):
        before, after = math.prod(sizes[:k]), math.prod(sizes[k + 1 :])
        traces.append(np.einsum("aibajb->ij", matrix.reshape((before, size, after) * 2)))
    return traces


def quadratic_product(factors, covariance):
    image = kronecker_sum(factors) @ covariance
    return partial_traces((image + image.T) / 2, [len(factor) for factor in factors])


def smooth_gradient(factors, covariance, loss):
    total = kronecker_sum(factors)
    inverse = np.linalg.inv(total) if loss == "likelihood" else np.diag(1 / total.diagonal())
    pulls = partial_traces(inverse, [len(factor) for factor in factors])
    return [q - pull for q, pull in zip(quadratic_product(factors, covariance), pulls, strict=True)]


def penalty_slope(size, alpha, penalty):
    if penalty == "scad":
        return np.where(size <= alpha, alpha, np.maximum(3.7 * alpha - size, 0) / 2.7)
    return np.maximum(alpha - size / 3, 0) if penalty == "mcp" else alpha * np.ones_like(size)


def residual(model, X, slope=None):
    """The largest entry of the smallest subgradient, over m_k, at a fitted model."""
    covariance, scale = standardise(X, model.center)
    factors = [scale * factor for factor in model.psi_]
    gradients = smooth_gradient(factors, covariance, model.loss)
    return smallest_subgradient(model, factors, gradients, slope)


def smallest_subgradient(model, factors, gradients, slope=None):
    worst = 0.0
    for factor, gradient, alpha in zip(factors, gradients, model.pair_alphas_, strict=True):
        gradient = gradient * len(factor) / model.mean_.size
        size = np.abs(factor)
        weights = slope(size, alpha) if slope else penalty_slope(size, alpha, model.penalty)
        weights = weights * (1 - np.eye(len(factor)))
        excess = np.where(
            factor == 0, np.abs(gradient) - weights, np.abs(gradient + weights * np.sign(factor))
        )
        worst = max(worst, excess.max())
    return worst


def optimum(covariance, sizes, alphas, loss, support=None):
    """The ℓ1 optimum by SLSQP, with each entry split into a positive and a negative part."""
    cells = [
        (k, i, j)
        for k, size in enumerate(sizes)
        for i in range(size)
        for j in range(i, size)
        if support is None or i == j or support[k][i, j]
    ]
    weights = np.array([2 * (i != j) * alphas[k] * len(covariance) / sizes[k] for k, i, j in cells])

    def factors_of(parts):
        factors = [np.zeros((size, size)) for size in sizes]
        for (k, i, j), value in zip(cells, parts[: len(cells)] - parts[len(cells) :], strict=True):
            factors[k][i, j] = factors[k][j, i] = value
        return factors

    def value_and_gradient(parts):
        factors = factors_of(parts)
        value = smooth_loss(factors, covariance, loss) + np.tile(weights, 2) @ parts
        if value == np.inf:
            return 1e6, np.zeros_like(parts)
        matrices = smooth_gradient(factors, covariance, loss)
        gradient = np.array([matrices[k][i, j] * (1 + (i != j)) for k, i, j in cells])
        return value, np.concatenate([weights + gradient, weights - gradient])

    start = np.array([(i == j) / len(sizes) for _, i, j in cells] + [0.0] * len(cells))
    found = scipy.optimize.minimize(
        value_and_gradient,
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(start),
        options={"ftol": 1e-15, "maxiter": 2000},
    )
    return factors_of(found.x), found.fun


def off_diagonals(factors):
    return np.concatenate([factor[np.triu_indices(len(factor), 1)] for factor in factors])


def relative_error(fitted, true):
    return np.linalg.norm(off_diagonals(fitted) - off_diagonals(true)) / np.linalg.norm(
        off_diagonals(true)
    )


def matthews(fitted, true):
    found, present = off_diagonals(fitted) != 0, off_diagonals(true) != 0
    return np.corrcoef(found, present)[0, 1] if found.std() else 0.0


def coverage(model, true):
    """The share of the true edges that were found whose strength is within 1.645 `stderr`."""
    names, inside = [axis.name or k for k, axis in enumerate(model.axes_)], []
    diagonal = sum(np.ix_(*[factor.diagonal() for factor in true]))
    for edge in model.edges().itertuples():
        k = names.index(edge.mode)
        first, second = (diagonal.take(end, axis=k).mean() for end in (edge.source, edge.target))
        if weight := true[k][edge.source, edge.target]:
            error = edge.strength + weight / math.sqrt(first * second)
            inside.append(abs(error) <= 1.645 * edge.stderr)
    return np.mean(inside)
