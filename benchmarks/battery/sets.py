"""Tables with known sets of three or four columns, or with none."""

import numpy as np

from palm_dist import GeneralizedRootGraphicalModel, SquareRootGraphicalModel

# θ₁, θ₂, a pair's Φ, and the φ of a positive and of a negative triple.
REGIMES = {
    "rare counts": ("poisson", -0.5, -1.8, 0.35, 1.3, -1.5),
    "small counts": ("poisson", 0.0, -0.3, 0.2, 0.8, -0.9),
    "large counts": ("poisson", 2.0, 0.0, 0.25, 3.5, -4.5),
    "amounts": ("exponential", -1.0, 0.0, 0.15, 2.2, -6.0),
}


def pairwise(regime, n, p, seed):
    """Rows of an SQR model whose graph is chains of five, half of them with chords."""
    family, theta_1, theta_2, edge, *_ = REGIMES[regime]
    phi, nodes = np.zeros((p, p)), np.arange(p)
    linked, chords = nodes[:-1][nodes[:-1] % 5 < 4], nodes[:-2][nodes[:-2] % 10 < 3]
    phi[linked, linked + 1], phi[chords, chords + 2] = edge, edge * (-1.0) ** chords
    phi += phi.T + theta_1 * np.eye(p)
    model = SquareRootGraphicalModel.from_parameters(phi, np.full(p, theta_2), family)
    return model.sample(n, seed, burn_in=100, thinning=8)


def latent_chain(n, p, seed):
    """Poisson counts whose log-rates are a normal chain: pairwise, but not in the model's terms."""
    rng, lags = np.random.default_rng(seed), np.abs(np.arange(p) - np.arange(p)[:, None])
    return rng.poisson(np.exp(rng.multivariate_normal(np.linspace(-2, 2, p), 0.5 * 0.6**lags, n)))


def planted(regime, n, p, seed, count=4):
    """Rows with `count` triples of alternate signs among a few edges, and each triple's φ."""
    family, theta_1, theta_2, edge, *weights = REGIMES[regime]
    triples = {(3 * k, 3 * k + 1, 3 * k + 2): weights[k % 2] for k in range(count)}
    phi, theta, higher = np.zeros((p, p)), np.full(p, theta_2), np.zeros((p, 1))
    for (s, t, u), weight in triples.items():
        pairs = [s, s, t], [t, u, u]
        if regime == "large counts":  # cancel what it adds to its members' means and correlations
            root = np.exp(theta_1 / 3)
            phi[pairs], higher[[s, t, u]] = -weight * 2 / 9, -weight * root**2
            theta[[s, t, u]] += weight * 8 / 9 * root**1.5
        elif weight < 0:  # so that the three do meet
            phi[pairs] = edge * (1 if regime == "small counts" else 2.5)
        elif regime == "amounts":
            phi[pairs] = -weight * 2 / 9
    rest = np.arange(3 * count, p - 1)
    phi[rest, rest + 1] = edge
    phi += phi.T + theta_1 * np.eye(p)
    model = GeneralizedRootGraphicalModel.from_parameters(
        phi, theta, family, interactions=triples, higher_theta=higher
    )
    return model.sample(n, seed, burn_in=100, thinning=10), triples


def shuffled(X, seed):
    """Real margins, and no dependence at all."""
    return np.random.default_rng(seed).permuted(np.asarray(X), axis=0)


def larger_sets(model):
    """From the members of each set of three or more to its weight."""
    table = model.interactions().query("order > 2")
    return dict(zip(table.members, table.weight, strict=True))
