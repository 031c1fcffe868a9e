"""The explorer as a page that needs no network and no Python: in a notebook, or in a file."""

import html
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from palm_dist import __version__
from palm_dist.display.pages import TEMPLATES
from palm_dist.errors import InputError
from palm_dist.io.formats import compression_of, suffix_of
from palm_dist.io.paths import PathLike
from palm_dist.io.write.atomic import require_writable, staged_file
from palm_dist.views.check import check_html
from palm_dist.views.explorer.content import explorer_content
from palm_dist.views.fitted import Fitted, best_model, graphs_of, search_of

FRAME_HEIGHT = 790  # pixels: the whole explorer, where its panels stand side by side
_SCRIPTS = ("state", "viewport", "network", "matrix", "finder", "saving", "controls")


@dataclass(frozen=True)
class Explorer:
    """Shows itself in a notebook. `page` is its whole HTML."""

    page: str = field(repr=False)

    def _repr_html_(self) -> str:
        # In a frame, its names and styles cannot clash with the notebook's.
        return (
            f'<iframe title="Graph explorer" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {FRAME_HEIGHT}px; border: 0" '
            f'srcdoc="{html.escape(self.page)}"></iframe>'
        )


def explore(
    model: Fitted, *, positions: Any = None, node_data: Any = None, color_by: str | None = None
) -> Explorer:
    """An interactive view of a fitted model or search, for a notebook.

    Choose the mode, slide α or the number of edges, hover for labels and weights, and pick a node
    to see its neighbours. The options are as in `plot_network`.
    """
    graphs = graphs_of(model, node_data=node_data)
    return Explorer(_page(explorer_content(model, graphs, positions, node_data, color_by)))


def write_report(
    model: Fitted,
    path: PathLike,
    *,
    data: Any = None,
    positions: Any = None,
    node_data: Any = None,
    color_by: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the summary and the explorer of a fitted model or search as one offline HTML file.

    The file appears whole or not at all. With `data`, it also shows `model.check(data)`; give
    covariates through `open_source`. The other options are as in `plot_network`.
    """
    require_report_target(path, overwrite)
    graphs = graphs_of(model, node_data=node_data)
    content = explorer_content(model, graphs, positions, node_data, color_by)
    summary = replace((search_of(model) or model)._summary(), graphs=graphs)
    check = "" if data is None else check_html(best_model(model).check(data))
    page = _page(content, summary.html(), check)
    with staged_file(path, overwrite) as draft:
        draft.write_text(page, encoding="utf-8")


def require_report_target(path: PathLike, overwrite: bool) -> None:
    """Raise now if `write_report` would refuse `path`."""
    if suffix_of(path) not in (".html", ".htm") or compression_of(path):
        raise InputError(f"Cannot write {path}: its name must end in .html.")
    require_writable(path, overwrite)


def _page(content: dict[str, Any], summary: str = "", check: str = "") -> str:
    def read(name: str) -> str:
        return (resources.files("palm_dist.views.explorer") / name).read_text(encoding="utf-8")

    return TEMPLATES.from_string(read("page.html")).render(
        content=content,
        summary=summary,
        check=check,
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
        version=__version__,
    )
