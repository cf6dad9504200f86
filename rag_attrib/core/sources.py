"""What counts as a source, and how the frameworks' own types become one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from ..errors import InputError

_PATHS = ("file_name", "filename", "source", "file_path")
_HEADING_KEY = re.compile(r"(?:h|header[ _]?)([1-6])", re.I)
_NUMBER = re.compile(r"[0-9]{1,9}")


def plain_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which each value that JSON lacks is its str."""
    return json.loads(json.dumps(dict(fields), default=str, skipkeys=True), parse_constant=str)


@dataclass(frozen=True)
class Source:
    """One retrieved chunk.

    `header` is any further text that the LLM saw with the chunk, such as a LlamaIndex node's metadata. Like the
    title, it can support a claim but is never quoted.

    A `standing` source is the app's own word, such as its system prompt. It supports claims, and gets no marker.
    An `earlier` one is from an earlier turn of the chat. The scorer skips it, so a long chat costs no more.
    """

    text: str
    title: str | None = None
    id: str | None = None
    url: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    header: str = ""
    standing: bool = field(default=False, kw_only=True)
    earlier: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A source's text must be a string, not {type(self.text).__name__}.")
        if not isinstance(self.metadata or {}, Mapping):
            raise InputError(f"A source's metadata must be a mapping, not {type(self.metadata).__name__}.")
        object.__setattr__(self, "metadata", dict(self.metadata or {}))
        object.__setattr__(self, "header", str(self.header or ""))
        for name, keys in (("title", ("title", "document_title")), ("id", ("id",)), ("url", ("url", "link"))):
            value = getattr(self, name)
            object.__setattr__(self, name, self._look_up(*keys) if value in (None, "") else str(value))
        if self.url is None and (origin := self._look_up("source") or "").startswith(("http://", "https://")):
            object.__setattr__(self, "url", origin)

    def to_dict(self) -> dict[str, Any]:
        return plain_json({name: value for name, value in vars(self).items() if value is not False})

    def _look_up(self, *keys: str) -> str | None:
        value = next((self.metadata[key] for key in keys if self.metadata.get(key) not in (None, "")), None)
        if isinstance(value, float) and value.is_integer():  # some vector stores return every number as a float
            value = int(value)
        return None if value is None else str(value)

    @property
    def heading(self) -> str:
        """What the scorer reads above the text."""
        title = self.title or ""
        return self.header if title in self.header else f"{title}\n{self.header}".strip()

    @property
    def path(self) -> str | None:
        """Where a loader found the file."""
        paths = (self._look_up(key) for key in _PATHS if not (key == "source" and self._page_in_source))
        return next(filter(None, paths), None)

    @property
    def name(self) -> str | None:
        """The title, or else the file's name without its folders, or else the URL."""
        path = self.path or self.url
        return self.title or (path.replace("\\", "/").rsplit("/", 1)[-1] if path and path != self.url else path)

    @property
    def page(self) -> str | None:
        """What a reader sees: the printed label where the loader gave one, else the page's number."""
        return self._look_up("page_label") or self._physical_page or self._look_up("page_number", "page")

    @property
    def link(self) -> str | None:
        """The URL, which for a PDF opens at the page. A label can't say which page of the file that is."""
        opens = self.url and "#" not in self.url and self._physical_page and self.is_pdf
        return f"{self.url}#page={self._physical_page}" if opens else self.url

    @property
    def is_pdf(self) -> bool:
        path = re.split("[?#]", self.url or "")[0]
        kinds = [path, *(self._look_up(key) or "" for key in (*_PATHS, "filetype", "file_type"))]
        return self._by_langchain_pdf_loader or any(kind.lower().endswith((".pdf", "/pdf")) for kind in kinds)

    @property
    def sections(self) -> tuple[str, ...]:
        """The headings that the chunk starts under, outermost first, where a splitter has kept them."""
        levels = sorted((level[1], key) for key in self.metadata if (level := _HEADING_KEY.fullmatch(str(key))))
        path = [self._look_up(key) for _, key in levels] or (self._look_up("header_path") or "").split("/")
        return tuple(filter(None, path)) or tuple(filter(None, [self._look_up("section", "section_title", "heading")]))

    @property
    def place(self) -> tuple[str | None, ...] | None:
        """Equal for the chunks of one page, or of one document without pages. None if that can't be told."""
        if not (self.url or self._look_up(*_PATHS) or (self.title and self.page)):
            return None
        labels = map(self._look_up, (*_PATHS, "page_label", "page_number", "page"))
        return self.title, self.url, self._physical_page, *labels

    @property
    def _physical_page(self) -> str | None:
        """Counted from 1."""
        place = self.metadata.get("loc")  # LangChain.js's
        nested = str(place.get("pageNumber", "")) if isinstance(place, Mapping) else ""
        given = self._look_up("page_number") or self._page_in_source or nested
        page = given or self._look_up("page") or ""
        if not _NUMBER.fullmatch(page):
            return None
        from_zero = not given and (self._by_langchain_pdf_loader or "page_label" in self.metadata)
        return str(max(1, int(page) + from_zero))

    @property
    def _by_langchain_pdf_loader(self) -> bool:
        """All that count `page` from 0 write these keys. The OCR loaders, which count from 1, give no `total_pages`."""
        return {"source", "page", "total_pages"} <= self.metadata.keys()

    @property
    def _page_in_source(self) -> str | None:
        """LlamaIndex's PyMuPDFReader keeps the page's number under `source`."""
        source = self._look_up("source") or ""
        return source if "total_pages" in self.metadata and _NUMBER.fullmatch(source) else None


def as_source(item: Any) -> Source:
    """Read a str, a dict, a LangChain `Document` or a LlamaIndex node, without importing either framework."""
    if isinstance(item, Source):
        return item
    if isinstance(item, str):
        return Source(item)
    if isinstance(item, Mapping):
        key = next((key for key in ("text", "page_content", "content") if key in item), None)
        if key is None:
            raise InputError("A source given as a dict needs a 'text' key.")
        fields = {name: item[name] for name in ("title", "id", "url", "metadata", "header") if name in item}
        fields |= {name: True for name in ("standing", "earlier") if item.get(name) is True}
        rest = {name: value for name, value in item.items() if name != key and name not in fields}
        if rest and isinstance(fields.get("metadata") or {}, Mapping):
            fields["metadata"] = {**rest, **(fields.get("metadata") or {})}
        return Source(item[key], **fields)
    if hasattr(item, "page_content"):
        return Source(item.page_content, id=getattr(item, "id", None), metadata=item.metadata)
    node = getattr(item, "node", item)
    if hasattr(node, "get_metadata_str"):
        from llama_index.core.schema import MetadataMode

        header = node.get_metadata_str(MetadataMode.LLM)
        return Source(node.get_content(MetadataMode.NONE), id=node.node_id, metadata=node.metadata, header=header)
    raise InputError(
        f"A source must be a str, a Source, a dict, a LangChain Document or a LlamaIndex node, "
        f"not {type(item).__name__}."
    )


def require_list(items: Iterable[Any], name: str = "sources") -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping) or hasattr(items, "metadata") or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}. Put a single source in a list.")
    return items


class Sources(Sequence[Source]):
    """The sources of one request, and whatever a scorer has already worked out from them.

    The work lives as long as this object does, so dropping it frees the work.
    """

    def __init__(self, items: Iterable[Any], name: str = "sources") -> None:
        self._items = tuple(as_source(item) for item in require_list(items, name))
        self.work: dict[object, Any] = {}

    @classmethod
    def of(cls, items: Iterable[Any]) -> Sources:
        return items if isinstance(items, Sources) else cls(items)

    @property
    def searchable(self) -> list[str]:
        """Wherever a number or a link may stand: each source's text, heading, path and URL."""
        return [text for source in self for text in (source.text, source.heading, source.path, source.url) if text]

    def reusing(self, earlier: Sources | None) -> Sources:
        """`earlier` if those are equal, so that the work on them is kept."""
        return earlier if earlier is not None and earlier._items == self._items else self

    @overload
    def __getitem__(self, index: int) -> Source: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Source]: ...
    def __getitem__(self, index: int | slice) -> Source | Sequence[Source]:
        return self._items[index]

    def __iter__(self) -> Iterator[Source]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
