import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from sklearn.exceptions import NotFittedError

from palm_dist import (
    InputError,
    SylvesterGraphicalModel,
    ar1_factor,
    datasets,
    plot_check,
    plot_convergence,
    plot_factors,
    plot_forecast,
    plot_network,
    plot_path,
)
from palm_dist.display.text import LONGEST_LABEL, shortened
from palm_dist.model.check import comparison
from palm_dist.views.node_colours import node_colours


@pytest.fixture(autouse=True)
def off_screen():
    matplotlib.use("agg")
    yield
    plt.close("all")


def lines_of(ax, sign):
    (found,) = [lines for lines in ax.collections if lines.get_label() == sign]
    return found


def shown_labels(ax):
    ax.figure.canvas.draw()
    return [text for text in ax.texts if text.get_visible()]


def test_a_heat_map_of_weights_is_the_factor_without_its_diagonal(tensor):
    for ax, factor in zip(plot_factors(tensor, values="weight"), tensor.psi_, strict=True):
        cells = ax.images[0].get_array()
        np.testing.assert_array_equal(cells.mask, np.eye(len(factor), dtype=bool))
        np.testing.assert_allclose(cells.filled(0), factor - np.diag(factor.diagonal()))
        assert sum(ax.images[0].get_clim()) == 0
        red, _, blue, _ = ax.images[0].to_rgba(cells.min())
        assert red > blue  # these neighbours move together


def test_clustering_moves_the_labels_with_the_cells(tensor):
    ax = plot_factors(tensor, "airport", cluster=True)
    labels = [text.get_text() for text in ax.get_yticklabels()]
    cells = pd.DataFrame(ax.images[0].get_array(), labels, labels)
    edges = tensor.edges().query("mode == 'airport'")
    assert [cells.at[e.source, e.target] for e in edges.itertuples()] == list(edges["strength"])
    assert abs(labels.index("LAX") - labels.index("SAN")) == 1


def test_a_lone_edge_among_5000_nodes_keeps_its_strength(large):
    cells = plot_factors(large).images[0].get_array()
    assert cells.shape == (125, 125)
    assert cells[0, -1] == cells[-1, 0] == large.edges()["strength"][0] < 0


def test_edges_join_the_given_places(tensor):
    airports = datasets.airports().iloc[::-1]
    ax = plot_network(tensor, n_edges=20, positions=airports)
    top = tensor.edges().query("mode == 'airport'").head(20)
    wanted = [
        airports.loc[[e.source, e.target], ["longitude", "latitude"]] for e in top.itertuples()
    ]
    lines = lines_of(ax, "positive")
    np.testing.assert_array_equal(lines.get_segments()[::-1], wanted)
    assert (np.diff(lines.get_linewidths()) > 0).all()
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(36.6)), rel=0.01)


@pytest.mark.parametrize("form", [np.array, lambda rows: dict(zip("abcde", rows, strict=True))])
def test_signs_differ_in_colour_and_in_dashes(form):
    factor = ar1_factor(5)
    factor[1, 2] = factor[2, 1] = 0.5
    samples = SylvesterGraphicalModel.from_parameters([factor]).sample(2000, random_state=0)
    model = SylvesterGraphicalModel().fit(pd.DataFrame(samples, columns=list("abcde")))
    ax = plot_network(model, n_edges=4, positions=form([(k, k * k) for k in range(5)]))
    positive, negative = lines_of(ax, "positive"), lines_of(ax, "negative")
    np.testing.assert_array_equal(negative.get_segments(), [[(1, 1), (2, 4)]])
    assert len(positive.get_segments()) == 3
    assert positive.get_linestyle()[0] != negative.get_linestyle()[0]
    assert (positive.get_color() != negative.get_color()).any()


def test_labels_appear_as_typed(awkward, awkward_labels):
    # Read as a formula, the fourth label could not be drawn at all.
    assert {text.get_text() for text in shown_labels(plot_network(awkward))} == {*awkward_labels}
    ax = plot_factors(awkward)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_xticklabels()] == awkward_labels


@pytest.mark.parametrize("n_edges", [50, 1000])
def test_labels_do_not_overlap(large, n_edges):
    boxes = [
        text.get_window_extent() for text in shown_labels(plot_network(large, n_edges=n_edges))
    ]
    assert len(boxes) >= 15
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("size", [1, 2, 50])
@pytest.mark.parametrize("plot", [plot_factors, plot_network])
@pytest.mark.filterwarnings("error")
def test_an_empty_graph_is_drawn_on_the_given_axes(plot, size):
    _, ax = plt.subplots()
    assert plot(SylvesterGraphicalModel.from_parameters([np.eye(size)]), ax=ax) is ax
    ax.figure.canvas.draw()
    assert len(plt.get_fignums()) == 1


@pytest.mark.filterwarnings("ignore:node_data matched 29 of the 30 nodes")
def test_nodes_take_the_colours_of_their_data(tensor):
    airports = datasets.airports()
    coast = pd.Series(np.where(airports["longitude"] < -100, "$west$", "_east"), airports.index)
    ax = plot_network(tensor, positions=airports, node_data=coast.drop("SEA"))
    (key,) = ax.artists[-1:]
    assert [text.get_text() for text in key.get_texts()] == ["$west$", "_east", "unknown"]
    colours = [to_hex(handle.get_color()) for handle in key.legend_handles]
    dots = ax.collections[-1]
    for (x, y), fill in zip(dots.get_offsets(), dots.get_facecolors(), strict=True):
        assert to_hex(fill) == colours[2 if y > 47 else int(x > -100)]

    ax = plot_factors(tensor, "airport", cluster=True, node_data=coast)
    in_order = coast[[text.get_text() for text in ax.get_xticklabels()]]
    strip = [to_hex(fill) for fill in ax.child_axes[-1].images[0].get_array()[0].data]
    assert strip == [colours[int(side == "_east")] for side in in_order]
    ax.figure.canvas.draw()


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([*np.arange(1, 11) / 4, np.nan], ["0.25 to 0.5", "0.75 to 1", "1.25 to 1.5"]),
        ([0.5] * 9 + [1e6, np.inf], ["0.5", "1000000", "unknown"]),
        ([10, 2, 2, np.nan], ["2", "10", "unknown"]),
        ([*"abcdefghij", "j"], ["a", "b", "c", "d", "e", "f", "g", "j", "other"]),
    ],
)
def test_a_key_names_groups_or_ranges(values, labels):
    codes, key = node_colours(pd.Series(values))
    assert [label for label, _ in key][: len(labels)] == labels
    assert sorted(set(codes)) == list(range(len(key)))


@pytest.mark.parametrize("number", ["$950", "$950.01", "-12,000", "2001-01-02", "15%"])
def test_a_shortened_label_keeps_each_number_whole_or_not_at_all(number):
    for before in range(40):
        short = shortened(f"{'a' * before} {number} {'z' * (39 - before)}")
        assert len(short) <= LONGEST_LABEL + len(number)
        assert short.strip("az …") in ("", number)


def test_convergence_shows_the_history(tensor):
    residual, _, tol = plot_convergence(tensor).lines
    np.testing.assert_array_equal(residual.get_xydata(), tensor.history_[["passes", "residual"]])
    assert tol.get_ydata()[0] == tensor.tol


def test_the_path_shows_the_scores_the_edges_and_the_choice(search):
    ax = plot_path(search)
    (scores, chosen), (edges,) = ax.lines, ax.figure.axes[1].lines
    np.testing.assert_array_equal(scores.get_xydata(), search.results_[["alpha", "score"]])
    np.testing.assert_array_equal(edges.get_ydata(), search.results_["edges"])
    assert (chosen.get_xdata()[0], ax.get_ylabel()) == (search.best_alpha_, "extended BIC")


def test_a_check_has_a_panel_for_each_statistic_that_tells_something():
    data = np.random.default_rng(0).gamma(2, [1, 10, 1000], (50, 3))
    check = comparison(data, 2 * data, list("abc"))
    mean, variance, correlation = plot_check(check)
    assert (mean.get_xscale(), correlation.get_xscale()) == ("log", "linear")
    np.testing.assert_allclose(
        variance.collections[0].get_offsets().T, [[1], [4]] * data.var(axis=0)
    )


def test_forecast_and_truth_share_a_scale_and_are_matched_by_label():
    grid = {"lat": [52.0, 51.0], "lon": [0.0, 1.0, 2.0]}
    truth = xr.DataArray(np.arange(6.0).reshape(2, 3), grid)
    axes = plot_forecast((truth + 2).expand_dims("sample"), truth.sortby("lat").T)
    forecast, seen, error = (ax.collections[0] for ax in axes)
    assert forecast.get_clim() == seen.get_clim() == (0, 7)
    np.testing.assert_array_equal(error.get_array(), np.full((2, 3), 2))
    assert axes[2].get_title() == "error (RMSE 2)"
    assert not axes[0].yaxis_inverted()


def test_a_forecast_along_one_axis_is_a_line():
    assert list(plot_forecast([1, 2, 4], [1, 3, 3])[2].lines[0].get_ydata()) == [0, -1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: plot_factors(m, "day"), "Its modes are: hour, airport"),
        (lambda m: plot_factors(m, values="size"), "one of strength, weight"),
        (lambda m: plot_factors(m, ax=plt.gca()), "2 panel.*holds 1"),
        (lambda m: plot_factors(m.psi_), "fitted model or AlphaSearch; got list"),
        (lambda m: plot_network(m, n_edges=-1), "whole number"),
        (lambda m: plot_network(m, positions=datasets.airports().drop("ORD")), "node 'ORD'"),
        (lambda m: plot_network(m, positions=datasets.airports().iloc[[0, 0]]), "repeats 'ATL'"),
        (lambda m: plot_network(m, positions=datasets.airports()[["city", "state"]]), "numbers"),
        (lambda m: plot_network(m, positions=np.zeros((8, 2))), "8 rows, for 7 or 30 nodes"),
        (lambda m: plot_network(m, positions=np.zeros((7, 3))), "two columns"),
        (lambda m: plot_network(m, positions=np.full((7, 2), np.nan)), "not finite"),
        (lambda m: plot_network(m, color_by="city"), "no column 'city'. They have: degree"),
        (lambda m: plot_check(m), "table of model.check"),
        (lambda m: plot_path(m), "needs an AlphaSearch"),
        (lambda m: plot_convergence(type(m).from_parameters(m.psi_)), "no history"),
        (lambda m: plot_forecast(np.ones((2, 3)), np.ones((3, 2))), r"\(2, 3\), but truth"),
        (lambda m: plot_forecast(*np.ones((2, 2, 3, 4))), "choose one sample"),
    ],
)
def test_bad_input_is_explained(tensor, call, message):
    with pytest.raises(InputError, match=message):
        call(tensor)


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        plot_network(SylvesterGraphicalModel())
