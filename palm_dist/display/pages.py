"""HTML from the templates, which escape whatever they are given."""

from typing import Any

import jinja2

from palm_dist.display import charts, colours, text
from palm_dist.progress.timeline import duration

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("palm_dist.display"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(colours=colours, frame=charts)
TEMPLATES.filters.update(counted=text.counted, decimal=text.decimal, duration=duration)
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
