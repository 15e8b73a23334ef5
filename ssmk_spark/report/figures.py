"""What our PNG pictures share: the figure, the mark that we wrote them, and users' text that fits."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.location import Location

_SOFTWARE = "ssmk-spark"
_DOTS_AN_INCH = 110
_STYLE = {"text.parse_math": False, "font.size": 9}


@contextmanager
def drawing(width: float, height: float, png: io.BytesIO) -> Iterator[Figure]:
    """A figure, in inches, that is saved into `png`. Users' text stays text: no dollar sign starts a formula."""
    with matplotlib.style.context(_STYLE, after_reset=True):
        figure = Figure((width, height), dpi=_DOTS_AN_INCH, layout="constrained")
        FigureCanvasAgg(figure)
        yield figure
        figure.savefig(png, format="png", metadata={"Software": _SOFTWARE})


def check_picture_target(location: Location) -> None:
    if not location.name.lower().endswith(".png"):
        raise InputError(f"--out {location} must end in .png.")
    kind = location.kind()
    if kind == "folder" or (kind and f"Software\0{_SOFTWARE}".encode() not in location.read(256)):
        raise InputError(f"{location} exists, and ssmk did not write it. Choose another --out, or move it.")


def drawable(words: str, weight: str = "normal") -> str:
    """One line, with an escape for each character that the font lacks. Empty boxes would all look alike."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(weight=weight)))
    return "".join(
        letter if letter.isprintable() and font.get_char_index(ord(letter)) else ascii(letter)[1:-1] for letter in words
    )


def shorten(text: Text, dots: float) -> None:
    """Cut the middle out of a figure's text until it is no wider than this. Names differ most at their ends."""
    whole = text.get_text()
    each_end = len(whole) // 2
    while each_end and (width := text.get_window_extent().width) > dots:
        each_end = int(each_end * dots / width)
        text.set_text(f"{whole[:each_end]}…{whole[len(whole) - each_end :]}")
