"""The report and the cards, in a headless browser."""

import copy
import itertools

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from palm_dist import SylvesterGraphicalModel, datasets, live_dashboard, load, write_report
from palm_dist.display.colours import GROUPS, NEGATIVE, POSITIVE
from palm_dist.progress.events import Event, emit
from palm_dist.progress.timeline import job

PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
PAIRS = "state.shown.map((edge) => endsOf(edge).map((node) => state.mode.labels[node]))"
ON_SCREEN = """(label) => {
    const corner = byId("network").getBoundingClientRect()
    const [x, y] = drawn.points[state.mode.labels.indexOf(label)]
    return [corner.left + x, corner.top + y]
}"""
AT_TIME = "(t) => document.getAnimations().forEach((a) => { a.pause(); a.currentTime = t })"
# Texts in a chart that stick out of it.
CLIPPED = """[...document.querySelectorAll("svg text")].filter((text) => {
    const [inner, outer] = [text, text.ownerSVGElement].map((e) => e.getBoundingClientRect())
    return inner.left < outer.left - 0.5 || inner.right > outer.right + 0.5
}).map((text) => text.textContent)"""


@pytest.fixture
def show(page, tmp_path):
    def open_report(model, **options):
        write_report(model, tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())

    return open_report


def painted(page, expression, argument=None):
    page.evaluate(PAINTED)
    return page.evaluate(expression, argument)


def named(page):
    return painted(page, "drawn.labels.map((box) => box.text)")


def picture(page):
    return painted(page, "byId('network').toDataURL()")


def pairs(edges):
    return edges[["source", "target"]].astype(str).to_numpy().tolist()


def find(page, typed):
    page.get_by_label("Node", exact=True).fill(typed)
    page.keyboard.press("Enter")
    return page.inner_text("#list-title")


def is_chromium(page):
    return page.context.browser.browser_type.name == "chromium"


def saved(page, button, path):
    if not is_chromium(page):
        pytest.skip("Playwright hears of no downloads from a stock Firefox")
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    download.value.save_as(path)
    return path


def zoom_at(page, label):
    page.mouse.move(*painted(page, ON_SCREEN, label))
    before = page.evaluate("network.zoom")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -400)
    page.keyboard.up("Control")
    page.wait_for_function(f"network.zoom > {before}")


def test_the_slider_changes_the_picture(page, show, tensor):
    show(tensor, positions=datasets.airports())
    edges, before = tensor.edges().query("mode == 'airport'"), picture(page)
    assert page.evaluate(PAIRS) == pairs(edges.head(60))
    page.get_by_role("slider", name="Strongest edges").press("ArrowLeft")
    assert "30 nodes, 59 of" in page.inner_text("#status")
    assert page.evaluate(PAIRS) == pairs(edges.head(59))
    assert picture(page) != before


def test_sliding_alpha_shows_each_fit_of_a_saved_path(page, show, search, tmp_path):
    search.save(tmp_path / "search.zarr")
    show(load(tmp_path / "search.zarr"))
    slider, mark = page.get_by_role("slider", name="α"), page.get_by_label("Go to the chosen α")
    for mode, alpha in zip(("hour", "airport"), search.best_estimator_.alpha_, strict=True):
        page.get_by_label("Mode").select_option(mode)
        assert f"{mode} α = {alpha:.3g}" in page.inner_text(".palm-dist-summary")
        assert slider.get_attribute("aria-valuetext").startswith(f"{alpha:.3g} (chosen), extended")
    for index in range(search.best_index_ - 1, -1, -1):
        slider.press("ArrowRight")
        at_row = alpha * search.results_["alpha"][index] / search.best_alpha_
        assert page.inner_text("#fit-caption").startswith(f"{at_row:.3g}, extended BIC")
        assert page.evaluate(PAIRS) == pairs(search.edges(index).query("mode == 'airport'"))
    box = mark.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, slider.bounding_box()["y"] + 14)
    assert "(chosen)" in page.inner_text("#fit-caption")  # so the mark stands under its place
    slider.press("End")
    mark.click()
    assert "(chosen)" in page.inner_text("#fit-caption")


def test_labels_stay_text_when_hovered_picked_and_listed(page, show, awkward, awkward_labels):
    show(awkward, node_data=pd.Series(awkward_labels, awkward_labels, name="<img src=x>"))
    assert sorted(named(page)) == sorted(awkward_labels)
    assert awkward_labels[1] in page.inner_text(".palm-dist-summary")
    assert awkward_labels[1] in page.inner_text("#key")
    places = [painted(page, ON_SCREEN, label) for label in awkward_labels]

    page.mouse.move(*places[1])
    assert page.inner_text("#tip").endswith(f"<img src=x>: {awkward_labels[1]}")
    page.mouse.move(*np.mean(places[1:3], axis=0))
    assert page.inner_text("#tip b") == f"{awkward_labels[1]} — {awkward_labels[2]}"
    assert "they oppose\nweight -0.3" in page.inner_text("#tip")

    page.mouse.click(*places[2])
    assert page.inner_text("#list-title") == f"{awkward_labels[2]}: 3 neighbours"
    neighbours = page.locator("#rows td:first-child").all_inner_texts()
    assert neighbours == [awkward_labels[node] for node in (1, 0, 3)]
    assert page.locator("img").count() == 0


def test_exact_labels_come_first_and_then_prefixes(page, show, chain):
    show(chain(["temperature", "ratio", "Rat", "rat", "FP1", "P10", "P1"]))
    page.get_by_label("Node", exact=True).fill("rat")
    assert page.locator("#matches li").all_inner_texts() == ["rat", "Rat", "ratio", "temperature"]
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    assert page.inner_text("#list-title") == "temperature: 1 neighbour"
    for typed, label in {"rat": "rat", "Rat": "Rat", "p1 ": "P1", "rati": "ratio"}.items():
        assert find(page, typed).startswith(f"{label}: ")
    find(page, "mouse")
    assert page.get_by_role("alert").inner_text() == "No such label"
    page.get_by_label("Clear the node").click()
    assert (page.inner_text("#list-title"), page.inner_text("#unknown")) == ("Strongest edges", "")


def test_a_large_graph_says_what_it_leaves_out(page, show, chain, monkeypatch):
    monkeypatch.setattr("palm_dist.views.explorer.content.MOST_EDGES", 302)
    show(chain([f"node {k}" for k in range(400)]))
    assert "302 of 399 edges. This page holds the strongest 302" in page.inner_text("#status")
    assert page.inner_text("#list-note").startswith("The first 200 of 302.")
    assert find(page, "node 302") == "node 302: 2 neighbours"
    assert page.inner_text("#list-note") == "This page holds the strongest 1."
    assert "node 302" in named(page)


def test_the_list_returns_to_its_top(page, show, tensor):
    show(tensor)
    page.evaluate("byId('rows').scrollTop = 9999")
    assert page.evaluate("byId('rows').scrollTop") > 0
    page.get_by_label("Mode").select_option("hour")
    assert page.evaluate("byId('rows').scrollTop") == 0


def test_a_click_picks_the_nearest_of_overlapping_nodes(page, show, tensor):
    show(tensor, positions=datasets.airports())
    for airport in ("LGA", "EWR", "JFK", "SFO", "OAK", "SJC"):
        page.mouse.click(*painted(page, ON_SCREEN, airport))
        assert page.inner_text("#list-title").startswith(airport)


def test_zooming_outlasts_other_controls_and_follows_the_finder(page, show, tensor):
    show(tensor, positions=datasets.airports())
    assert "SEA" in named(page)
    page.click("#network", position={"x": 5, "y": 5})
    page.get_by_role("slider", name="Strongest edges").click()
    zoom_at(page, "JFK")
    assert "PHL" in named(page)
    assert "SEA" not in named(page)
    find(page, "SEA")
    assert "SEA" in named(page)
    page.get_by_label("Mode").select_option("hour")
    assert len(named(page)) == 7


def test_a_weight_of_the_opposite_sign_is_explained_and_weak_edges_have_digits(page, show, chain):
    show(chain(["a", "b"], weight=-4.2e-4))
    page.hover("#matrix", position={"x": 225, "y": 75})
    tip = page.inner_text("#tip")
    assert "strength +0.00042: they move together" in tip
    assert "weight -0.00042: the entry of Ψ, whose sign is the opposite" in tip
    assert "+0.00042" in page.inner_text("#rows")
    assert "+0.00042" in page.inner_text(".palm-dist-summary")


def test_the_shown_edges_are_saved_as_text(page, show, chain, tmp_path):
    show(model := chain(["=1+1", 'a,"b"', *map("node {}".format, range(248))]))
    table = pd.read_csv(saved(page, "Save edges", tmp_path / "edges.csv"))
    expected = model.edges().drop(columns="mode").replace("=1+1", "'=1+1")
    pd.testing.assert_frame_equal(table, expected, rtol=1e-5)


def test_a_saved_picture_has_a_title_and_a_key(page, show, tensor, tmp_path):
    show(tensor, node_data=datasets.airports()["longitude"] < -100)
    assert page.inner_text("#key").split()[-3:] == ["longitude:", "False", "True"]
    pixels = matplotlib.image.imread(saved(page, "Save picture", tmp_path / "network.png"))
    assert (pixels[..., 3] == 1).all()
    assert (pixels[:100, :, :3].max(axis=2) < 0.3).sum() > 1000
    for colour in (POSITIVE, NEGATIVE, *GROUPS[:2]):
        assert (np.abs(pixels[-76:, :, :3] - to_rgb(colour)).max(axis=2) < 0.01).sum() > 50


def test_the_layout_holds_from_a_phone_to_a_desk_and_on_paper(page, show, search):
    search = copy.copy(search)
    search.results_ = search.results_.assign(score=np.linspace(-2.41e9, 1, len(search.results_)))
    show(search, color_by="module", data=datasets.airport_hours()[:20])
    parts = "#controls > div, #status, #network, #key, #tools, #matrix, #list, svg, table"
    for width in (390, 640, 750, 1400, *["paper"] * is_chromium(page)):
        if width == "paper":
            page.emulate_media(media="print")
        page.set_viewport_size({"width": 718 if width == "paper" else width, "height": 900})
        boxes = painted(
            page,
            """(parts) => [...document.querySelectorAll(parts)].filter((e) => !e.closest("#rows"))
            .map((e) => e.getBoundingClientRect()).filter((box) => box.width)
            .map((box) => [box.left, box.top, box.right, box.bottom])""",
            parts,
        )
        for one, other in itertools.combinations(np.array(boxes), 2):
            assert (np.minimum(one[2:], other[2:]) <= np.maximum(one[:2], other[:2]) + 0.5).any()
        room = page.evaluate("document.documentElement.clientWidth")
        assert max(box[2] for box in boxes) <= room
        assert page.evaluate("network.size[0]") > 0.6 * room
        assert page.evaluate(CLIPPED) == []
    if is_chromium(page):
        page.emulate_media(media="screen")


def test_a_live_card_fits_a_phone_and_says_when_it_has_gone_stale(page, outputs):
    with live_dashboard(), job("fit"):
        for number, objective in enumerate([-2410.5, -2412.25, -2412.2500001], 1):
            emit(Event("fit", "pass", number, None, 0.1**number, 1e-6, objective, (3, 4000)))
    page.set_viewport_size({"width": 390, "height": 900})
    page.set_content(outputs["card"][-1])
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("document.body.scrollWidth") <= 390
    page.set_content(outputs["card"][0])  # as after a reload, with no kernel to replace it
    for milliseconds, is_stale in ((4000, False), (6000, True)):
        page.evaluate(AT_TIME, milliseconds)
        assert page.get_by_text("no longer updating").is_visible() == is_stale


def test_a_graph_of_one_node_opens(page, show):
    show(SylvesterGraphicalModel.from_parameters([np.eye(1)]))
    assert named(page) == ["0"]
