import numpy as np
import pytest
import scipy.sparse as sp

from palm_dist import AlphaSearch, SquareRootGraphicalModel, open_source
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split, Subset
from tests.oracles import sqr as oracle

FOLD = Split(
    Subset(np.array([0, 300]), np.array([200, 500])), Subset(np.array([200]), np.array([300]))
)


def pairs(edges):
    return set(zip(edges.source, edges.target, strict=True))


@pytest.fixture(params=["node blocks", "row passes"])
def either_shape(request, use_row_passes):
    if request.param == "row passes":
        use_row_passes()


@pytest.mark.parametrize("standardize", [True, False])
def test_the_first_edge_enters_at_the_empty_alpha(family, standardize):
    X = oracle.correlated_table(family, 300, 6)
    model = SquareRootGraphicalModel(family, 1.0, standardize=standardize)
    with Runner() as runner:
        top = model._open_path(model._open_source(X), runner, [Split()]).empty_alpha
    counts = [len(model.set_params(alpha=top * f).fit(X).edges()) for f in (1.001, 0.999)]
    assert counts == [0, 1]


@pytest.mark.parametrize("name", ["poisson", "gaussian"])
@pytest.mark.parametrize(("layout", "penalty"), [(np.array, "l1"), (sp.csr_array, "mcp")])
def test_a_fold_on_the_path_is_a_fit_to_its_rows(either_shape, name, layout, penalty, monkeypatch):
    monkeypatch.setattr("palm_dist.sqr.search.path.PATH_TOL", 0.0)
    X, alphas = oracle.correlated_table(name, 500, 7), [0.9, 0.2, 0.1, 0.04]
    model = SquareRootGraphicalModel(name, alpha=1.0, penalty=penalty, tol=1e-9)
    with Runner() as runner:
        path = model._open_path(model._open_source(layout(X)), runner, [Split(), FOLD])
        whole, fold = path.trace(alphas, refit=False)
    for alpha, on_all, on_fold in zip(alphas, whole, fold, strict=True):
        assert pairs(on_all.edges) == pairs(model.set_params(alpha=alpha).fit(X).edges())
        model.fit(np.delete(X, slice(200, 300), axis=0))
        assert pairs(on_fold.edges) == pairs(model.edges())
        rows = zip(range(7), model.node_phi_, model.node_theta_, strict=True)
        loss = sum(oracle.node_loss(name, X[200:300], *row)[0] for row in rows)
        base = -model._parameters.joint.family.log_base(X[200:300]).sum(axis=1).mean()
        assert on_fold.test_loss == pytest.approx(loss + base, rel=1e-7)


def test_with_covariates_a_fold_is_the_same_from_sparse_rows_as_from_dense(either_shape):
    rng, found = np.random.default_rng(0), []
    age = rng.normal(size=500)
    X = rng.poisson(0.3 * np.exp(0.5 * age[:, None]), (500, 30))
    model = SquareRootGraphicalModel("poisson", alpha=1.0, depth=False)
    few = Split(FOLD.test, FOLD.train)
    for layout in (np.array, sp.csr_array):
        with Runner() as runner:
            source = model._open_source(open_source(layout(X), covariates=age))
            _, [fit] = model._open_path(source, runner, [Split(), few]).trace([0.15], refit=False)
        assert fit.converged and len(fit.edges) > 30
        found.append(fit)
    assert len(pairs(found[0].edges) ^ pairs(found[1].edges)) <= 2  # a path's tolerance is loose
    assert found[0].test_loss == pytest.approx(found[1].test_loss, rel=1e-2)


def test_gaussian_refits_are_least_squares(either_shape):
    X = oracle.correlated_table("gaussian", 400, 8)
    X -= X.mean(axis=0)
    model = SquareRootGraphicalModel("gaussian")
    with Runner() as runner:
        path = model._open_path(model._open_source(X), runner, [Split()])
        (fits,) = path.trace([0.9, 0.55, 0.3, 0.05, 0.02], refit=True)
    for fit in fits:
        linked, loss = np.zeros((8, 8), bool), 0.0
        linked[fit.edges.source, fit.edges.target] = True
        for s, others in enumerate(linked | linked.T):
            rest = X[:, s] - X[:, others] @ np.linalg.lstsq(X[:, others], X[:, s])[0]
            loss += np.log(rest.std() / X[:, s].std())
        assert fit.refit_loss == pytest.approx(loss / 2, abs=2e-4)


@pytest.mark.parametrize("criterion", ["ebic", "cv", "stars"])
@pytest.mark.statistical
def test_a_search_finds_the_chain(family, criterion):
    X = oracle.correlated_table(family, 1500, 40)
    model = SquareRootGraphicalModel(family)
    search = AlphaSearch(model, criterion, alphas=8, cv=3, n_subsamples=6).fit(X)
    assert search.results_.converged.all()
    assert len(pairs(search.edges().head(39)) & {(s, s + 1) for s in range(39)}) >= 36


@pytest.mark.filterwarnings("ignore::palm_dist.SearchWarning")
@pytest.mark.parametrize(
    ("settings", "most_passes"),
    [({}, 50), ({"criterion": "cv"}, 70), ({"criterion": "stars", "n_subsamples": 6}, 80)],
)
def test_values_and_splits_share_their_passes(settings, most_passes, use_row_passes):
    X = oracle.correlated_table("poisson", 1500, 8)
    search = AlphaSearch(
        SquareRootGraphicalModel("poisson"), alphas=np.geomspace(0.6, 0.01, 20), **settings
    )
    in_blocks = search.fit(X).results_
    assert search.n_passes_ <= 8  # the last is for the refitted joint
    use_row_passes()
    in_passes = search.fit(X).results_
    assert search.n_passes_ <= most_passes
    np.testing.assert_allclose(in_passes.edges, in_blocks.edges, atol=1)
    same = in_passes.edges == in_blocks.edges
    assert same.sum() >= 19
    np.testing.assert_allclose(in_passes.score[same], in_blocks.score[same], rtol=5e-3, atol=0.01)


def test_subsets_too_large_to_fetch_at_once_give_the_same_scores(monkeypatch):
    X = oracle.correlated_table("poisson", 500, 6)
    search = AlphaSearch(SquareRootGraphicalModel("poisson"), "cv", alphas=[0.5, 0.1, 0.03, 0.0001])
    scores, passes = search.fit(X).results_.score, search.n_passes_
    monkeypatch.setattr("palm_dist.sqr.schedule.by_nodes.FETCHED_BYTES", 2 * X.nbytes)
    np.testing.assert_array_equal(search.fit(X).results_.score, scores)
    assert search.n_passes_ == passes + 2
