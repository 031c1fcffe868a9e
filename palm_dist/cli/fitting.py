"""What the `fit` commands share."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import Command, reads_data
from palm_dist.cli.messages import note
from palm_dist.cli.output import required_output
from palm_dist.display.text import counted
from palm_dist.errors import SearchWarning

if TYPE_CHECKING:
    from palm_dist.io.source import Source
    from palm_dist.model.base import GraphicalModel
    from palm_dist.selection.search import AlphaSearch

CRITERIA = ("ebic", "cv", "stars")


def fits_model(build: Callable[..., "GraphicalModel"]) -> Command:
    """Make a command of `build(**settings)`, which returns the estimator to fit and save.

    `settings` are its own options, and those of `alpha`, `penalty`, `tol`, `max_passes` and
    `checkpoint` that the user gave.
    """

    @click.option(
        "--alpha",
        type=_alpha,
        metavar="A",
        help="The penalty's strength; or search for it, with ebic, cv or stars.  [default: auto]",
    )
    @click.option("--edges", type=click.IntRange(0), help="Search for about this many edges.")
    @click.option("--fdr", type=float, help="Search for the largest graph with this false share.")
    @click.option(
        "--penalty", type=click.Choice(["l1", "scad", "mcp"]), help="[default: l1; copula: mcp]"
    )
    @click.option("--tol", type=float, help="Optimality residual to reach.  [default: 1e-6]")
    @click.option(
        "--cycles",
        type=word_or_list(auto="auto", none=False),
        metavar="TERMS",
        help="What to take out in time: none, or such as trend,daily:5,12h,30.  [default: auto]",
    )
    @click.option("--max-passes", type=int, help="Stop the solver after so many reads of the data.")
    @click.option("--checkpoint", metavar="PATH", help="Save progress here, and resume from it.")
    @functools.wraps(build)
    def fit(
        source: "Source", output: str, overwrite: bool, edges: int | None, **options: Any
    ) -> None:
        from palm_dist.progress.terminal import progress_bar

        if edges is not None and options["alpha"] is not None:
            raise click.UsageError("Give --alpha or --edges, not both.")
        if (fdr := options.pop("fdr")) is not None and options["alpha"] not in (None, "stars"):
            raise click.UsageError("Give --fdr by itself, or with --alpha stars.")
        criterion = options.pop("alpha") if options["alpha"] in CRITERIA else None
        model = build(**{key: value for key, value in options.items() if value is not None})
        start = time.perf_counter()
        if criterion or edges is not None or fdr is not None:
            fitted: GraphicalModel | AlphaSearch
            fitted = search = _search(model, source, criterion or "ebic", n_edges=edges, fdr=fdr)
            model = search.best_estimator_
        else:
            with progress_bar():
                fitted = model.fit(source)
        seconds = time.perf_counter() - start
        for line in model.notes_:
            note(line)
        n_sets = sum(len(graph.higher_sets) for graph in model._graphs())
        larger = f" and {n_sets} sets of three or more" if n_sets else ""
        fitted.save(output, overwrite=overwrite)
        note(
            f"{'Converged' if model.converged_ else 'Did not converge'} in {model.n_passes_} "
            f"passes ({seconds:.1f} s) on {len(source)} samples of shape {source.shape[1:]}: "
            f"{counted(len(model.edges()), 'edge')}{larger}. Saved {output}."
        )

    writes_model = required_output("MODEL", "The store to write.", _require_free)
    return writes_model(reads_data(on_cluster(fit)))


def _search(
    model: "GraphicalModel", source: "Source", criterion: str, **goal: Any
) -> "AlphaSearch":
    from palm_dist.progress.terminal import progress_bar
    from palm_dist.selection.search import AlphaSearch

    search = AlphaSearch(model, criterion, **goal)
    with progress_bar(), warnings.catch_warnings():
        warnings.simplefilter("ignore", SearchWarning)  # the explanation below says the same
        search.fit(source)
    hidden = ["residual"] if search.results_["error"].any() else ["residual", "error"]
    note(search.results_.drop(columns=hidden).to_string(index=False, float_format="{:.6g}".format))
    note(search.explanation_)
    return search


def _require_free(output: str, overwrite: bool) -> None:
    from palm_dist.io.store.model import require_model_target

    require_model_target(output, overwrite)


def word_or_list(**words: Any) -> Any:
    def parse(text: str) -> Any:
        return words.get(text.lower(), [entry.strip() for entry in text.split(",")])

    return parse


def _alpha(text: str) -> str | float | list[float]:
    if text.lower() in ("auto", *CRITERIA):
        return text.lower()
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{text!r} is not auto, ebic, cv, stars, a number, or one per mode."
        ) from None
    return values if len(values) > 1 else values[0]
