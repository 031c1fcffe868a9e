"""How a fit converged, and how a search chose."""

from typing import TYPE_CHECKING, Any

from palm_dist.display.colours import INK, SERIES
from palm_dist.display.summary import outcome_of
from palm_dist.errors import InputError
from palm_dist.views.fitted import Fitted, best_model, search_of
from palm_dist.views.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_convergence(model: Fitted, *, ax: Any = None) -> "Axes":
    """The optimality residual, and the objective's distance from its best, along the fit.

    Returns the axes.
    """
    fitted = best_model(model)
    history = fitted.history_
    if history.empty:
        raise InputError("This model was given its parameters, so it has no history to plot.")
    (panel,) = canvas.panels(ax, 1, (6, 4))
    # Data that fit in memory are read once, however many steps follow.
    by_pass = history["passes"].is_unique
    steps = history["passes"] if by_pass else history.index + 1
    gap = history["objective"] - history["objective"].min()
    curves = {"residual": history["residual"], "objective above its least": gap}
    for (name, values), colour, line in zip(curves.items(), SERIES, ("o-", "s--"), strict=False):
        size = 4 if len(history) <= 50 else 0
        panel.plot(steps, values.where(values > 0), line, color=colour, markersize=size, label=name)
    panel.axhline(fitted._fitted_params["tol"], color=INK, linewidth=1, linestyle=":", label="tol")
    title = outcome_of(fitted).capitalize()
    panel.set(yscale="log", xlabel="pass over the data" if by_pass else "step", title=title)
    panel.locator_params(axis="x", integer=True)
    panel.legend(frameon=False)
    return panel


def plot_path(search: Fitted, *, ax: Any = None) -> "Axes":
    """The criterion and the number of edges at each α of a search, and the α that it chose.

    Returns the criterion's axes. The edges are on their twin.
    """
    if (found := search_of(search)) is None:
        raise InputError(f"plot_path needs an AlphaSearch; got {type(search).__name__}.")
    search = found
    (panel,) = canvas.panels(ax, 1, (6.5, 4.3))
    results, name, twin = search.results_, search._score_name, panel.twinx()
    fitted = results[(results["edges"] > 0) | (results["error"] == "")]
    panel.plot(results["alpha"], results["score"], "o-", color=SERIES[0], markersize=4, label=name)
    twin.plot(fitted["alpha"], fitted["edges"], "s--", color=SERIES[1], markersize=3, label="edges")
    panel.axvline(search.best_alpha_, color=INK, linewidth=1, linestyle=":", label="chosen")
    chosen = f"α = {search.best_alpha_:.3g}: {results['edges'].iloc[search.best_index_]:,} edges"
    panel.set(xscale="log", xlabel="α", title=chosen)
    _tick_plainly(panel, results["alpha"].max() / results["alpha"].min())
    panel.set_ylabel(name, color=SERIES[0])
    twin.set_ylabel("edges", color=SERIES[1])
    twin.locator_params(axis="y", integer=True)
    keys = [*panel.lines[-2:], *twin.lines]
    twin.legend(
        handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False
    )
    return panel


def _tick_plainly(ax: "Axes", span: float) -> None:
    """matplotlib's own labels collide on a logarithmic axis that spans about one decade."""
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if span > 1000 else (1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
