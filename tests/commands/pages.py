"""Reads a page as a browser would, without one."""

import base64
import dataclasses
import io
from html.parser import HTMLParser

import soundfile


@dataclasses.dataclass
class Element:
    name: str
    attributes: dict
    children: list = dataclasses.field(default_factory=list)

    @property
    def text(self):
        return "".join(c if isinstance(c, str) else c.text for c in self.children)

    @property
    def style(self):
        """The percentages in its style, as shares."""
        pairs = (pair.split(":") for pair in self.attributes["style"].split(";"))
        return {key: float(value[:-1]) / 100 for key, value in pairs if value.endswith("%")}

    def all(self, wanted=None):
        """The elements within that have this name, class or id, or else all of them."""
        found = []
        for child in self.children:
            if isinstance(child, Element):
                names = (None, child.name, *map(child.attributes.get, ("class", "id")))
                found += [child] * (wanted in names) + child.all(wanted)
        return found

    def one(self, wanted):
        (found,) = self.all(wanted)
        return found

    def tracks(self):
        return {track.one("code").text: track for track in self.all("track")}

    def seconds(self):
        """How long the one player within plays."""
        data = base64.b64decode(self.one("audio").attributes["src"].partition(",")[2])
        return soundfile.info(io.BytesIO(data)).duration


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, name, attributes):
        element = Element(name, dict(attributes))
        self.open[-1].children.append(element)
        if name not in ("img", "meta"):
            self.open.append(element)

    def handle_endtag(self, name):
        assert self.open.pop().name == name

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    """The elements, after checking that they nest, run nothing and fetch nothing."""
    parser = _Parser()
    parser.feed(html)
    (root,) = parser.open
    for element in root.all():
        assert element.name not in ("script", "link", "iframe")
        assert not any(key.startswith("on") for key in element.attributes)
        assert element.attributes.get("src", "data:").startswith("data:")
        assert element.attributes.get("href", "#").startswith("#")
    return root
