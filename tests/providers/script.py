"""What the server is told to say, in no provider's terms, and what every dialect shares."""

import base64
import hashlib
import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Found:
    """A result of the provider's own web search."""

    title: str
    url: str
    text: str


@dataclass(frozen=True)
class Reply:
    """`text` may be a list, of which each item is a block of its own where the provider has blocks.

    `data` is structured output: JSON text if the request sets a format, else a call of the last tool on offer.
    """

    text: str | list[str] = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    search: list[Found] = field(default_factory=list)
    data: dict | None = None
    usage: tuple[int, int] = (11, 7)

    @property
    def blocks(self):
        return [block for block in ([self.text] if isinstance(self.text, str) else self.text) if block]

    @property
    def whole(self):
        return "".join(self.blocks)


class Rejected(Exception):
    """The provider would answer 400."""


def require(condition, message):
    if not condition:
        raise Rejected(message)


def seal(text):
    """Stands in for a signature or encrypted content: opaque, and valid for this text alone."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()[:24], altchars=b"AB").decode()


def words(text):
    return re.findall(r"\S+\s*|\s+", text)


class Dialect:
    """One provider's API. An instance remembers what it has issued, and checks later requests against that."""

    def check(self, body):
        raise NotImplementedError

    def tool_for_data(self, body):
        """The tool that takes structured output, or None if the request wants it as JSON text."""
        raise NotImplementedError

    def response(self, reply, body, number):
        """The whole response. `number` counts the server's replies, and makes ids unique."""
        raise NotImplementedError

    def events(self, response):
        """The same response, as the events of a stream."""
        raise NotImplementedError

    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
