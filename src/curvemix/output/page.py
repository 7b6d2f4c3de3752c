"""One offline HTML page, from sections and figures."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING

from curvemix.output.sections import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH, _CSS_PIXELS_PER_INCH = 150, 90


@dataclass(frozen=True)
class Picture:
    """A figure as PNG, with its caption and its width in inches."""

    png: bytes
    caption: str
    width: float

    @classmethod
    def of(cls, draw: Callable[[], Figure], caption: str) -> Picture:
        import matplotlib.pyplot as plt

        with plt.ioff():
            figure = draw()
        try:
            buffer, engine = BytesIO(), figure.get_layout_engine()
            if engine is not None:
                # Left to savefig, the layout would cost a second drawing of the whole figure.
                figure.set_dpi(_DOTS_PER_INCH)
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH, facecolor="white")
        finally:
            plt.close(figure)
        return cls(buffer.getvalue(), caption, figure.get_figwidth())

    def html(self) -> str:
        # A wide figure scrolls on a phone, where shrinking it would make its labels unreadable.
        pixels = round(self.width * _CSS_PIXELS_PER_INCH)
        return (
            f'<figure><div class="wide"><img alt="{escape(self.caption)}" '
            f'style="max-width:{pixels}px;min-width:{round(0.5 * pixels)}px" '
            f'src="data:image/png;base64,{b64encode(self.png).decode()}"></div>'
            f"<figcaption>{escape(self.caption)}</figcaption></figure>"
        )


@dataclass(frozen=True)
class Chapter:
    title: str
    parts: list[Section | Picture]

    @property
    def anchor(self) -> str:
        return escape(self.title.lower().replace(" ", "-"))

    def html(self) -> str:
        body = "\n".join(
            (f"<h3>{escape(part.title)}</h3>" if isinstance(part, Section) and part.title else "")
            + part.html()
            for part in self.parts
        )
        return f'<section id="{self.anchor}"><h2>{escape(self.title)}</h2>\n{body}</section>'


def render_page(title: str, formula: str, chapters: Sequence[Chapter]) -> str:
    """The page. It loads nothing and runs nothing, and its policy tells the browser so."""
    style = files("curvemix.output").joinpath("page.css").read_text(encoding="utf-8")
    links = "".join(f'<a href="#{c.anchor}">{escape(c.title)}</a>' for c in chapters)
    body = "\n".join(chapter.html() for chapter in chapters)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}: {escape(formula)}</title>
<style>{style}</style>
</head>
<body>
<header><h1>{escape(title)}</h1><p><code>{escape(formula)}</code></p><nav>{links}</nav></header>
<main>
{body}
</main>
</body>
</html>
"""
