"""A report is one HTML file with everything in it, of bounded size, and without scripts."""

import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from ssmk_spark.features.recipe import Recipe
from ssmk_spark.files.tables import printable
from ssmk_spark.report import pictures
from ssmk_spark.sources.base import Item

_THUMBNAIL_SIDE = 400  # enough to be worth enlarging


@dataclass(frozen=True)
class Thumbnails:
    """Gives what the `figure` macro shows of an item."""

    recipe: Recipe | None

    def __call__(self, item: Item) -> dict[str, Any]:
        pixels = pictures.thumbnail(item, _THUMBNAIL_SIDE, self.recipe)
        return {"id": item.id, "label": item.label, "picture": None if pixels is None else pictures.data_uri(pixels)}


def _breakable(text: str) -> Markup:
    """Escaped text that may wrap after a slash, an underscore or a dash, and so need not break within a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[/\\_-])", text))


def render(template: str, title: str, **values: Any) -> str:
    environment = Environment(
        loader=FunctionLoader(lambda name: (resources.files("ssmk_spark.report") / name).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: f"{100 * share:.1f}",
        "count": "{:,}".format,
        "breakable": _breakable,
    }
    return environment.get_template(template).render(title=printable(title), **values)
