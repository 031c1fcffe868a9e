"""HTML from the templates, which escape whatever they are given."""

from typing import Any

import jinja2

from palm_dist.display import charts, colours


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("palm_dist.display"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(colours=colours, frame=charts)
TEMPLATES.filters.update(grouped="{:,}".format, duration=_duration)


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
