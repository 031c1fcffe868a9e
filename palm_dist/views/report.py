"""The explorer as a page that needs no network and no Python: in a notebook, or in a file."""

import html
from dataclasses import dataclass, field
from typing import Any

from bokeh.embed import file_html
from bokeh.resources import Resources

from palm_dist import __version__
from palm_dist.display.pages import TEMPLATES
from palm_dist.errors import InputError
from palm_dist.io.formats import compression_of, suffix_of
from palm_dist.io.paths import PathLike
from palm_dist.io.write.atomic import require_writable, staged_file
from palm_dist.views.explorer import HEIGHT, explorer_document
from palm_dist.views.fitted import Fitted, best_model


@dataclass(frozen=True)
class Explorer:
    """Shows itself in a notebook. `page` is its whole HTML."""

    page: str = field(repr=False)

    def _repr_html_(self) -> str:
        # In a frame, its copy of Bokeh cannot clash with another in the notebook.
        return (
            f'<iframe title="Graph explorer" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {HEIGHT + 130}px; border: 0" '
            f'srcdoc="{html.escape(self.page)}"></iframe>'
        )


def explore(model: Fitted, *, positions: Any = None) -> Explorer:
    """An interactive view of a fitted model or search, for a notebook.

    Choose the mode, slide α or the number of edges, hover for labels and weights, and pick a node
    to see its neighbours. `positions` is as in `plot_network`.
    """
    return Explorer(_page(model, positions, summary=""))


def write_report(
    model: Fitted, path: PathLike, *, positions: Any = None, overwrite: bool = False
) -> None:
    """Write the summary and the explorer of a fitted model or search as one offline HTML file.

    The file appears whole or not at all. `positions` is as in `plot_network`.
    """
    require_report_target(path, overwrite)
    best_model(model)
    page = _page(model, positions, model._summary().html())
    with staged_file(path, overwrite) as draft:
        draft.write_text(page, encoding="utf-8")


def require_report_target(path: PathLike, overwrite: bool) -> None:
    """Raise now if `write_report` would refuse `path`."""
    if suffix_of(path) not in (".html", ".htm") or compression_of(path):
        raise InputError(f"Cannot write {path}: its name must end in .html.")
    require_writable(path, overwrite)


def _page(model: Fitted, positions: Any, summary: str) -> str:
    return file_html(
        explorer_document(model, positions),
        Resources("inline", log_level="warn"),
        template=TEMPLATES.get_template("page.html"),
        template_variables={
            "heading": model._summary().title,
            "summary": summary,
            "version": __version__,
        },
    )
