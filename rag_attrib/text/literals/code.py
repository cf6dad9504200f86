"""Commands, flags, paths, names in code, identifiers and versions."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import regex

from .grammar import EXAMPLE


class Code(NamedTuple):
    """A member's `owner` is the object or function that it is used on."""

    start: int
    end: int
    kind: Literal["command", "flag", "path", "name", "member", "identifier"]
    text: str
    owner: str = ""


PLACEHOLDER = r"<[^<>\n]{1,40}>|\$?\{\{?[\w .-]{1,40}\}\}?|\[[\w .-]{1,40}\]|:[a-z_]+\b|\$?\b[A-Z][A-Z_]+\b|\.\.\.|…|\*"
INLINE = regex.compile(r"(?<!`)(`{1,3})(?!`)(?P<code>[^`\n]{1,500})\1")
ILLUSTRATES = regex.compile(
    r"[<{$…*]|\.\.\.|(?<![a-z])(?i:my|your|some|foo|bar|example|sample|path/to|x{3,})(?![a-z])|^(?i:true|false|null|none)$"
)
_FLAG = regex.compile(r"(?<![\w-])--[a-zA-Z][\w-]*\w")
_SHORT_FLAG = regex.compile(r"(?<![^\s`])-[a-zA-Z]{1,5}(?![\w-])")
_PATH = regex.compile(
    r"(?<![^\s`(\"'=])(?:(?:~|\.\.?)?/(?=[a-zA-Z.])|[A-Z]:\\)[\w./\\{}<>:-]{1,200}(?<![.:])", regex.ASCII
)
_SNAKE = regex.compile(r"(?<![\w/.\\-])[a-zA-Z][a-zA-Z0-9]*+(?:_[a-zA-Z0-9]++)++", regex.ASCII)
_NAME = regex.compile(r"\b[a-zA-Z_][\w-]*", regex.ASCII)
_COMMAND = regex.compile(
    r"(?:^|&&|[|;]) *+(?:[$>] )?(?:sudo )?(?:\w+=\S* )*+(?P<words>[a-z][\w.-]*(?: [a-z][a-z-]*(?!\S))*)(?= [^=(]|$)",
    regex.M,
)
_SHELLS = ("", "bash", "sh", "shell", "zsh", "console", "powershell", "cmd")
_SETTINGS = ("yaml", "yml", "toml", "ini", "env", "dotenv", "properties", "conf", "json")
# The shell's own commands and the keywords of languages need no source.
_COMMON = regex.compile(
    r"(?:cd|ls|cat|echo|export|set|source|mkdir|cp|mv|grep|curl|import|from|if|then|else|fi|for|do|done|while|def|class"
    r"|return|const|let|var|function|with|await|async|new|print|try)\b"
)
_REMARK = regex.compile(r"(?<!\S)(?:#|//) [^\n]*|^ *(?:```|~~~)[^\n]*", regex.M)
_STRING = regex.compile(r"['\"]\w++['\"] *+=>(*SKIP)(*FAIL)|\"[^\"\n]{0,200}\"(?! ?:)|'[^'\n]{0,200}'")
_KEY = regex.compile(r"(?:^|[{,]|\bexport) *+(?:- )?\"?(?P<name>[a-zA-Z_][\w.-]*+)\"? ?[:=]", regex.M)
_VARIABLE = regex.compile(r"(?<![\w$])(?P<name>(?P<start>[A-Z][A-Z0-9]*+_)\w++)=")
_MEMBER = regex.compile(
    r"\b(?P<owner>[a-zA-Z_]\w*+)(?=(?P<link>\.|->|::)(?P<name>[a-zA-Z_]\w*+)(?:[.(]|->)"
    r"|(?P<link>\()(?:[^()=]{0,200}?\b(?P<name>\w++)=(?!=))++)"
)
# A factory's options, as JavaScript and PHP pass them. What a method gets in that form is mostly the user's own data.
_OPTIONS = regex.compile(
    r"(?<![\w.>:])(?P<owner>\w++)(?P<link>\([{\[])"
    r"(?=(?:[^()]{0,200}?(?<=[{\[,]\s{0,40})['\"]?(?P<name>[a-zA-Z_]\w*+)['\"]?(?:: | *+=>))++)"
)
_MADE = regex.compile(r"\b(?P<variable>\w++) ?:?= ?(?:new |await )?(?:\w++\.)*+(?P<maker>\w++\()")
_IDENTIFIER = regex.compile(
    r"(?<![a-zA-Z0-9]|[0-9][.,])(?:(?:v|(?<=(?i:version) ))[0-9]+(?:\.[0-9]+)+"
    r"|(?![0-9]{1,3}(?:\.[0-9]{3})+\b)[0-9]+(?:\.[0-9]+){2,}|[0-9]{15,}"
    r"|(?:[A-Z]{1,8}-){0,3}(?:[A-Z]{1,8}-|[a-zA-Z]{1,12}|[0-9]{1,8}[A-Z]{1,8}(?=[0-9][A-Z0-9]{2}))[0-9][a-zA-Z0-9]*+"
    r"(?:-[A-Z0-9]++\b|\.[0-9]++)*+)"
)
_GROUP = r"[a-zA-Z]{0,40}+[0-9][a-zA-Z0-9]{0,40}+"
_GROUPED = regex.compile(
    rf"(?<![a-zA-Z0-9]|[0-9][.,])(?:[A-Z]{{1,8}}[ -])?(?P<core>{_GROUP}(?:[ -](?:[A-Z]{{1,8}}[ -])?{_GROUP}){{0,12}}+)"
    r"(?:[ -][A-Z]{1,8}\b)?(?![.,][0-9])"
)


def find_in_prose(text: str) -> Iterator[Code]:
    """What is in backticks, and what can only be code without them."""
    for match in INLINE.finditer(text):
        if not EXAMPLE.search(text, max(0, match.start() - 20), match.start()) or " " in match["code"]:
            at = match.start("code")
            yield from (code._replace(start=code.start + at, end=code.end + at) for code in _inline(match["code"]))
    rest = blank(INLINE, text)
    yield from _matches(_FLAG, rest, "flag")
    yield from _matches(_SNAKE, rest, "name")
    for path in _matches(_PATH, rest, "path"):  # not the "/month" of a price
        if regex.search(r".[/\\.].", path.text):
            yield path


def find_in_block(block: str) -> Iterator[Code]:
    """What a fenced block takes from the product. Its own variables, strings and numbers only illustrate."""
    fence = regex.match(r"\s*(?:`{3,}|~{3,}) *(\w*)", block)
    language, text = fence[1].lower() if fence else "", blank(_STRING, blank(_REMARK, block))
    yield from _matches(_FLAG, text, "flag")
    yield from _members(text)
    yield from _matches(_KEY, text, "name") if language in _SETTINGS else ()
    # A variable is the product's setting only if it starts as others in the sources do.
    yield from (Code(*match.span("name"), "name", *match.group("name", "start")) for match in _VARIABLE.finditer(text))
    if language in _SHELLS:
        if regex.search(r"(?m)^ *\$ ", text):  # the other lines are output
            text = blank(regex.compile(r"(?m)^(?! *\$ ).+"), text)
        yield from _commands(text, known_only=not language)


def find_identifiers(text: str) -> Iterator[Code]:
    return (Code(*match.span(), "identifier", match[0]) for match in _IDENTIFIER.finditer(text))


def groupings(text: str) -> Iterator[Code]:
    """Long numbers and codes without the spaces and hyphens in them. Capitals at either end may be a word."""
    for match in _GROUPED.finditer(text):
        for start, end in product({match.start(), match.start("core")}, {match.end("core"), match.end()}):
            if len(joined := regex.sub("[ -]", "", text[start:end])) >= 8:
                yield Code(start, end, "identifier", joined)


def blank(pattern: regex.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: " " * len(match[0]), text)


def _inline(code: str) -> Iterator[Code]:
    text = blank(_STRING, code)
    yield from _matches(_FLAG, text, "flag")
    yield from _members(text) if "(" in text or "=" in text else ()
    if paths := list(_matches(_PATH, text, "path")):
        yield from (path for path in paths if len(code.split()) == 1 or code.split()[0].isupper())
    if regex.fullmatch(r"[\w.:@/-]+(?:\(\))?", code) and not (paths or code[0] == "-" or code[0].isdigit()):
        yield from () if ILLUSTRATES.search(code) or _COMMON.fullmatch(code) else _matches(_NAME, code, "name")
    elif key := regex.match(r"(?P<name>[a-zA-Z_][\w.-]+(?= ?=|: )|\w+(?=\())|[\w.]+\(", text):
        yield from () if _COMMON.fullmatch(key["name"] or "if") else _matches(_NAME, key["name"], "name")
    elif code[0] == "-":
        yield from _matches(_SHORT_FLAG, text, "flag")
    else:
        yield from _commands(text, known_only=False)


def _commands(text: str, known_only: bool) -> Iterator[Code]:
    """A program with its subcommands, and its short flags. Unmarked text is a command only if the program is known."""
    for match in _COMMAND.finditer(text):
        if not _COMMON.match(match["words"]):
            program = match["words"].split()[0]
            yield Code(*match.span("words"), "command", match["words"], program * known_only)
            rest = regex.match(r"[^\n|;&]*", text, pos=match.end())
            for flag in _SHORT_FLAG.finditer(text, match.end(), rest.end() if rest else None):
                yield Code(*flag.span(), "flag", flag[0], program)


def _members(text: str) -> Iterator[Code]:
    """An object that the code makes itself is known by what made it, whatever its variable is called."""
    makers = {made["variable"]: made["maker"] for made in _MADE.finditer(text)}
    for match in (*_MEMBER.finditer(text), *_OPTIONS.finditer(text)):
        name, link = match.group("owner", "link")
        owner = makers[name] if name in makers and not link.startswith("(") else name + link
        yield from (Code(start, end, "member", text[start:end], owner) for start, end in match.spans("name"))


def _matches(pattern: regex.Pattern[str], text: str, kind: Literal["flag", "path", "name"]) -> Iterator[Code]:
    group = "name" if "name" in pattern.groupindex else 0
    for match in pattern.finditer(text):
        if kind == "flag" or not ILLUSTRATES.search(match[group].replace("{", "").replace("<", "")):
            yield Code(*match.span(group), kind, match[group])
