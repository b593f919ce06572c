"""Turns a caption that is HTML, as shops and blogs export them, into the text that it shows."""

import re
from contextlib import suppress
from html.parser import HTMLParser

# A lone `<b>` or `<unk>` is text. A closing tag, a line break, an attribute or an entity is not.
_HTML = re.compile(
    r"</[a-z][a-z0-9:]*\s*>|<(?:br|hr|p|li|div)\s*/?>|<(?:a|br|div|img|p|span)\s+[a-z-]+\s*=|<!--"
    r"|&(?:#\d+|#x[0-9a-f]+|[a-z]{2,8});",
    re.IGNORECASE,
)
_WITHIN_WORDS = {"a", "b", "em", "font", "i", "small", "span", "strong", "sub", "sup", "u"}


class _Shown(HTMLParser):
    """Collects the text that a browser shows."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        self.text += "" if tag in _WITHIN_WORDS else " "

    def handle_data(self, data: str) -> None:
        self.text += "" if self.cdata_elem in ("script", "style") else data


def without_html(caption: str) -> str:
    """Returns the text of a caption that is HTML, and any other caption as it is."""
    if ("<" in caption or "&" in caption) and _HTML.search(caption):
        with suppress(AssertionError, ValueError):  # an unknown `<![`, or a huge number
            parser = _Shown()
            parser.feed(caption)
            parser.close()
            return " ".join(parser.text.split())
    return caption
