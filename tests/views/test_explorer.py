"""The report, in headless Chromium."""

import contextlib

import numpy as np
import pytest

from palm_dist import SylvesterGraphicalModel, datasets, write_report

MODEL = "Bokeh.documents[0].get_model_by_name"
PICTURE = f"Bokeh.index.find_one({MODEL}('network')).canvas_view.primary.canvas.toDataURL()"
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# Where a point of the network is on the screen.
ON_SCREEN = f"""([x, y]) => {{
    const view = Bokeh.index.find_one({MODEL}("network"))
    const corner = view.canvas_view.events_el.getBoundingClientRect()
    return [corner.left + view.frame.x_scale.compute(x), corner.top + view.frame.y_scale.compute(y)]
}}"""


@pytest.fixture
def show(page, tmp_path):
    def open_report(model, **options):
        write_report(model, tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        page.get_by_text("Scroll to zoom").wait_for()
        page.wait_for_function(f"{MODEL}('labels').data_source.get_length() > 0")
        page.evaluate(NEXT_FRAME)

    return open_report


def drawn(page, renderer, column):
    return page.evaluate(f"[...{MODEL}('{renderer}').data_source.data.{column}]")


@contextlib.contextmanager
def repainting(page):
    """Wait, after the `with` block, for the network's pixels to differ."""
    before = page.evaluate(PICTURE)
    yield
    page.wait_for_function(f"(before) => {PICTURE} != before", arg=before, polling=100)


def node_on_screen(page, node):
    return page.evaluate(ON_SCREEN, [drawn(page, "nodes", axis)[node] for axis in "xy"])


def pairs(edges):
    return [f"{edge.source} — {edge.target}" for edge in edges.itertuples()][::-1]


def test_the_slider_changes_the_picture(page, show, tensor):
    show(tensor, positions=datasets.airports())
    edges = tensor.edges().query("mode == 'airport'")
    assert drawn(page, "edges", "pair") == pairs(edges.head(60))
    with repainting(page):
        page.get_by_role("slider").last.press("ArrowLeft")
    page.get_by_text("30 nodes, 59 of").wait_for()
    assert drawn(page, "edges", "pair") == pairs(edges.head(59))


def test_sliding_alpha_shows_each_fit_of_the_path(page, show, search):
    show(search)
    page.get_by_text(f"{search.best_alpha_:.3g} (chosen)").wait_for()
    with repainting(page):
        for index in range(search.best_index_ - 1, -1, -1):
            page.get_by_role("slider").first.press("ArrowRight")
            page.get_by_text(f"{search.results_['alpha'][index]:.3g}, extended BIC").wait_for()
            edges = search.edges(index).query("mode == 'airport'")
            page.get_by_text(f"30 nodes, {len(edges)} of {len(edges)} edges").wait_for()
            assert drawn(page, "edges", "pair") == pairs(edges)


def test_labels_stay_text_when_hovered_picked_and_listed(page, show, awkward, awkward_labels):
    show(awkward)
    assert sorted(drawn(page, "labels", "label")) == sorted(awkward_labels)
    assert awkward_labels[1] in page.locator(".palm-dist-summary").inner_text()
    tip = page.locator(".bk-tooltip-content")

    page.mouse.move(*node_on_screen(page, 1))
    tip.get_by_text(awkward_labels[1], exact=True).wait_for()
    page.mouse.move(*np.mean([node_on_screen(page, node) for node in (1, 2)], axis=0))
    tip.get_by_text(f"{awkward_labels[1]} — {awkward_labels[2]}").wait_for()
    tip.get_by_text("-0.300", exact=True).first.wait_for()

    page.mouse.click(*node_on_screen(page, 2))
    listing = page.get_by_text(f"{awkward_labels[2]}: 3 neighbours").locator("..")
    listing.wait_for()
    neighbours = listing.locator("td:first-child").all_inner_texts()
    assert neighbours == [awkward_labels[node] for node in (1, 0, 3)]
    assert page.locator("img").count() == 0


def test_a_node_among_5000_is_found_by_its_label(page, show, large):
    show(large)
    page.get_by_placeholder("type a label").fill("4990")
    page.keyboard.press("Enter")
    page.get_by_text("4990: 2 neighbours").wait_for()
    assert "4990" in drawn(page, "labels", "label")


def test_zooming_changes_the_labels_and_a_new_mode_undoes_it(page, show, tensor):
    show(tensor, positions=datasets.airports())
    assert "SEA" in drawn(page, "labels", "label")
    page.mouse.move(*node_on_screen(page, drawn(page, "nodes", "label").index("JFK")))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    page.wait_for_function(f"!{MODEL}('labels').data_source.data.label.includes('SEA')")
    assert "PHL" in drawn(page, "labels", "label")

    page.locator("select").select_option(label="hour")
    page.wait_for_function(f"{MODEL}('labels').data_source.data.label.filter(Number).length == 7")
    hours = tensor.edges().query("mode == 'hour'")
    assert drawn(page, "edges", "weight") == list(hours["weight"])[::-1]


def test_the_page_says_when_it_holds_only_some_edges(page, show, tensor, monkeypatch):
    monkeypatch.setattr("palm_dist.views.explorer.MOST_EDGES", 40)
    show(tensor)
    assert "holds the strongest 40" in page.get_by_text("Scroll to zoom").inner_text()


def test_a_graph_of_one_node_opens(page, show):
    show(SylvesterGraphicalModel.from_parameters([np.eye(1)]))
    assert drawn(page, "labels", "label") == ["0"]
