"""Slow, obvious versions of the Square Root model's mathematics, in the data's own units."""

import mpmath
import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp

LEGENDRE = np.polynomial.legendre.leggauss(120)


def precise_moments(family, eta1, eta2, counts=None):
    """A, and the mean and central moments of z, to 40 digits. `counts` are the terms to sum."""
    with mpmath.workdps(40):
        eta1, eta2 = mpmath.mpf(eta1), mpmath.mpf(eta2)
        if family in ("poisson", "bernoulli"):
            counts = [0, 1] if family == "bernoulli" else counts
            roots = [mpmath.sqrt(x) for x in counts]
            terms = [
                mpmath.exp(eta1 * x + eta2 * z - mpmath.loggamma(x + 1))
                for x, z in zip(counts, roots, strict=True)
            ]
            raw = [mpmath.fdot(terms, [z**k for z in roots]) for k in range(5)]
        else:
            with mpmath.workdps(120):
                raw = [_integral(family, eta1, eta2, k) for k in range(5)]
        with mpmath.workdps(120):
            mean = raw[1] / raw[0]
            central = [
                sum(mpmath.binomial(k, j) * raw[j] * (-mean) ** (k - j) for j in range(k + 1))
                / raw[0]
                for k in (2, 3, 4)
            ]
            return np.array([float(v) for v in (mpmath.log(raw[0]), mean, *central)])


def _integral(family, eta1, eta2, k):
    def half_line(power, slope):  # ∫ z^power exp(η₁z² + slope·z) dz over z > 0
        scale = mpmath.sqrt(-2 * eta1)
        cylinder = mpmath.pcfd(-power - 1, -slope / scale) * mpmath.exp((slope / scale) ** 2 / 4)
        return mpmath.factorial(power) * cylinder / scale ** (power + 1)

    if family == "exponential":
        return 2 * half_line(k + 1, eta2)
    return half_line(k, eta2) + (-1) ** k * half_line(k, -eta2)


def root(family, x):
    return np.asarray(x, float) if family == "gaussian" else np.sqrt(x)


def grid(family, reach):
    """Values of z up to `reach`, and the log of the base measure that each stands for."""
    if family in ("poisson", "bernoulli"):
        x = np.arange(2 if family == "bernoulli" else int(reach**2) + 1)
        return np.sqrt(x), -gammaln(x + 1)
    points, weights = LEGENDRE
    if family == "gaussian":
        return reach * points, np.log(reach * weights)
    z = reach * (points + 1) / 2
    return z, np.log(reach * weights * z)


def node_loss(family, X, s, row, theta, reach=12):
    """Node s's mean loss, and its gradient in row s of Φ and in θ_s."""
    Z, (z, log_base) = root(family, X), grid(family, reach)
    eta2 = theta + 2 * np.delete(Z, s, 1) @ np.delete(row, s)
    logs = row[s] * z**2 + np.outer(eta2, z) + log_base
    log_partition = logsumexp(logs, axis=1)
    masses = np.exp(logs - log_partition[:, None])
    residual = masses @ z - Z[:, s]
    gradient = 2 * residual @ Z / len(Z)
    gradient[s] = np.mean(masses @ z**2 - Z[:, s] ** 2)
    loss = np.mean(log_partition - row[s] * Z[:, s] ** 2 - eta2 * Z[:, s])
    return loss, gradient, residual.mean()


def node_optimum(family, X, s, weights):
    """Row s of Φ and θ_s, by L-BFGS-B on the positive and negative parts of the row."""
    p = X.shape[1]
    weights = np.where(np.arange(p) == s, 0.0, weights)

    def objective(v):
        loss, gradient, in_theta = node_loss(family, X, s, v[:p] - v[p:-1], v[-1])
        slopes = np.r_[gradient + weights, weights - gradient, in_theta]
        return loss + weights @ (v[:p] + v[p:-1]), slopes

    bounds, start = [(0, None)] * (2 * p) + [(None, None)], np.zeros(2 * p + 1)
    if family != "poisson":
        bounds[s] = (0, 0)
        bounds[p + s], start[p + s] = ((0, 0), 0) if family == "bernoulli" else ((0.05, None), 1)
    options = {"ftol": 1e-16, "gtol": 1e-10, "maxiter": 5000, "maxcor": 40}
    v = minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    return v[:p] - v[p:-1], v[-1]


def optimality_residual(family, X, model, slope=lambda size, alpha: alpha, reach=12):
    """The largest subgradient entry over all regressions, in standard units."""
    Z = root(family, X)
    mean, spread, worst = Z.mean(axis=0), Z.std(axis=0), 0.0
    for s in np.flatnonzero(spread > 1e-12):
        row = model.node_phi_[s]
        _, gradient, in_theta = node_loss(family, X, s, row, model.node_theta_[s], reach)
        others = np.flatnonzero((np.arange(len(row)) != s) & (spread > 1e-12))
        unit = 2 * spread[s] * spread[others]
        centred = (gradient - 2 * mean * in_theta)[others] / unit
        weight = slope(unit * np.abs(row[others]), model.alpha_)
        gap = np.where(
            row[others] == 0,
            np.abs(centred) - weight,
            np.abs(centred + weight * np.sign(row[others])),
        )
        curvature = (gradient[s] - 2 * mean[s] * in_theta) / spread[s] ** 2
        worst = max(worst, gap.max(initial=0), abs(in_theta) / spread[s], abs(curvature))
    return worst


def joint_table(family, phi, theta, reach=7):
    """Every state z of a small joint on a grid, its probability, and the log-partition."""
    z, log_base = grid(family, reach)
    index = np.indices((len(z),) * len(theta)).reshape(len(theta), -1).T
    states = z[index]
    logs = states @ theta + ((states @ phi) * states).sum(axis=1) + log_base[index].sum(axis=1)
    log_partition = logsumexp(logs)
    return states, np.exp(logs - log_partition), log_partition


def correlated_table(family, n, p, seed=0):
    """Data of the family, in which column s rises with s + 1 or, for odd s, falls with it."""
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((n, p))
    for s in range(1, p):
        latent[:, s] = 0.8 * latent[:, s] + (-1) ** (s - 1) * 0.6 * latent[:, s - 1]
    if family == "poisson":
        return rng.poisson(np.exp(0.6 * latent + 0.4)).astype(float)
    if family == "exponential":
        return rng.gamma(4, np.exp(0.5 * latent) / 4)
    return latent if family == "gaussian" else (latent > 0.3).astype(float)


def kilometres(first, second):
    """Great-circle distances between two tables of latitude and longitude."""
    (a, x), (b, y) = (
        np.radians(t[["latitude", "longitude"]].to_numpy().T) for t in (first, second)
    )
    return 6371 * np.arccos(np.sin(a) * np.sin(b) + np.cos(a) * np.cos(b) * np.cos(x - y))


def ring(p, k, strength=0.9):
    """Φ of p nodes on a circle, each tied to its k nearest on each side with 2Φ = strength / k."""
    gaps = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return np.where(gaps == 0, -1.0, (np.minimum(gaps, p - gaps) <= k) * strength / (2 * k))
