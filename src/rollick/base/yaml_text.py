"""Reads and writes YAML 1.2 (and so JSON), within stated limits, keeping the line of every key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import Reader, ReaderError

from rollick.base.config import Key
from rollick.base.errors import InputError, brief
from rollick.base.passwords import is_secret_key

MAX_BYTES = 128 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
"""Counted after aliases are expanded."""
MAX_CHARACTERS = 8 * MAX_BYTES
"""In all values together, after aliases are expanded."""

_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*(_[0-9]+)*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PREFIXED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_LONGEST_NUMBER = 400
_PLAIN_LINE = re.compile(r" {0,20}[a-z_]\w{0,99}:( \{}| \[?[\w .,/+-]{0,200}]?)?", re.ASCII)
_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf"), float("inf")),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), float("-inf")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan")),
}
_OLD_FLAGS = {
    form(word): value
    for word, value in {"yes": True, "on": True, "no": False, "off": False}.items()
    for form in (str.lower, str.title, str.upper)
}
JSON_NUMBERS = ("Infinity", "-Infinity", "NaN")
"""As Python's json module writes them."""
_INFINITIES = [form(word) for word in ("inf", "infinity") for form in (str.lower, str.title, str.upper)]
LOOKALIKES = {
    **{word: str(value).lower() for word, value in _OLD_FLAGS.items()},
    **{sign + word: f"{sign}.inf" for sign in ("", "+", "-") for word in _INFINITIES},
    **dict.fromkeys(("None", "NONE"), "null"),
    **dict.fromkeys(("nan", "Nan", "NaN", "NAN"), ".nan"),
}
"""Text in YAML 1.2 that is something else in YAML 1.1, JSON or Python, and how YAML 1.2 writes that."""
_STANDARD_TAG = "tag:yaml.org,2002:"
_ORDERED_DICT = "python/object/apply:collections.OrderedDict"
_PYTHON_NAME = "python/name:"
_PLAIN_PYTHON = re.compile(rf"{re.escape(_ORDERED_DICT)}|python/tuple|{_PYTHON_NAME}[\w.]+")
"""PyYAML's tags that only hold data. A name is read as text, and nothing is imported."""
_TAGGED_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "null": type(None)}


@dataclass
class Document:
    """A value, and the line of each key in it. `size`, `characters` and `depth` count towards the limits."""

    value: Any
    lines: dict[Key, int] = field(default_factory=dict)
    size: int = 1
    characters: int = 0
    depth: int = 0
    remarks: list[str] = field(default_factory=list)
    """Each place where another tool's file was read by PyYAML's rules, and not by Rollick's."""
    unquoted: set[Key] = field(default_factory=set)
    """Where one of `LOOKALIKES` stands without quotes."""


def read_file(path: Path) -> Document:
    return parse(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is too large: the limit for a config file is {MAX_BYTES // 1024} KiB.")
    try:
        reader = Reader(data.rstrip(b"\x1a"))  # DOS puts this at a file's end
    except ReaderError as error:
        if error.encoding == "unicode":  # the bytes were decoded, but YAML forbids one of the characters
            start = data.find(chr(error.character).encode())
            cause = f"YAML does not allow the character U+{error.character:04X}"
        else:
            start = error.position
            cause = f"the text's encoding is not {error.encoding.upper()}"
        line = data.count(b"\n", 0, start) + 1
        raise InputError(f"{path}, line {line}: {cause}. Save the file as plain text in UTF-8.") from None
    return str(reader.prefix(len(data))).removesuffix("\0")


def parse(text: str, source: str, *, numbered: bool = True, foreign: bool = False) -> Document:
    """Parses one document. `source` names it in messages, with a line number if `numbered`.

    A `foreign` one is read as PyYAML would: the last of a repeated key holds, and yes, no, on and off are flags.
    """
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is too large: the limit is {MAX_BYTES // 1024} KiB.")
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    try:
        try:
            return _Builder(text, source, numbered, foreign).document()
        except YAMLError:  # YAML forbids tabs in many places where editors put them
            return _Builder(_with_plain_spaces(text), source, numbered, foreign).document()
    except YAMLError as error:
        raise InputError(_explain(error, text, source, numbered)) from None
    except InputError:
        raise
    except (AssertionError, ValueError, OverflowError) as error:  # the parser's own, for odd escapes and directives
        raise InputError(f"{source}: this is not valid YAML or JSON: {error}.") from None


def _with_plain_spaces(text: str) -> str:
    """Replaces tabs that only space things out. Indents that mix tabs and spaces are ambiguous, and stay."""
    indents = "".join(re.findall(r"^[ \t]+(?=[^\s#])", text, re.MULTILINE))
    if " " not in indents:
        text = re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), text, flags=re.MULTILINE)
    lines = []
    for line in text.split("\n"):
        body = line.lstrip(" \t")
        indent = line[: len(line) - len(body)] if body[:1] not in ("", "#") else ""
        quoted_or_tab = r""""[^"]*"|'[^']*'|\t"""
        lines.append(indent + re.sub(quoted_or_tab, lambda part: " " if part[0] == "\t" else part[0], body))
    return "\n".join(lines)


def _explain(error: YAMLError, text: str, source: str, numbered: bool) -> str:
    mark = getattr(error, "problem_mark", None)
    index = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    line = [*text.split("\n"), ""][index]
    problem = getattr(error, "problem", None) or str(error).split("\n")[0]
    if re.match(r" *\t", line):
        problem = "the indent mixes tabs with spaces; indent with spaces only"
    elif line.lstrip().startswith("```"):
        problem = "the line is a Markdown fence; remove the lines that start with ```"
    elif comment := re.search(r"(^|[,{\[ \t])(//|/\*)", "\n".join(text.split("\n")[: index + 1]), re.MULTILINE):
        above = text.count("\n", 0, comment.start())
        problem += f"; if line {above + 1} holds a comment, start that with # instead"
    elif "\xa0" in text:
        problem += "; the file holds a no-break space, which YAML does not count as a space"
    where = f"{source}, line {index + 1}" if numbered else source
    return f"{where}: this is not valid YAML or JSON: {problem}."


def _plain_value(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if len(text) <= _LONGEST_NUMBER:
        if _INTEGER.fullmatch(text):
            return int(text)
        if _PREFIXED.fullmatch(text):
            return int(text, 0)
        if _DECIMAL.fullmatch(text):
            return float(text.replace("_", ""))
    return text


def _merged_sections(merge: Document) -> list[tuple[Key, Any]]:
    """The value of a `<<` key is one section or a list of them. This gives each, after its key in that value."""
    if isinstance(merge.value, list):
        return [((str(index),), section) for index, section in enumerate(merge.value)]
    return [((), merge.value)]


class _Builder:
    """Builds values from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, text: str, source: str, numbered: bool, foreign: bool) -> None:
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._source = source
        self._numbered = numbered
        self._foreign = foreign
        self._remarks: list[str] = []
        self._anchors: dict[str, Document] = {}
        self._values = self._characters = 0

    def _refuse(self, event: Any, problem: str) -> InputError:
        line = f", line {event.start_mark.line + 1}" if self._numbered else ""
        return InputError(f"{self._source}{line}: {problem}")

    def document(self) -> Document:
        result = Document(None)
        for event in self._events:
            if isinstance(event, events.NodeEvent) and (node := self._node(event, 0)).value is not None:
                if result.value is not None:
                    raise self._refuse(event, "a second YAML document starts here; a config is one document.")
                result = node
        result.remarks = self._remarks
        return result

    def _node(self, event: Any, depth: int) -> Document:
        alias = isinstance(event, events.AliasEvent)
        if alias and event.anchor not in self._anchors:
            raise self._refuse(event, f"the alias *{event.anchor} refers to nothing that is complete before it.")
        node = self._anchors[event.anchor] if alias else Document(None)
        if isinstance(event, events.ScalarEvent):
            node = Document(self._scalar(event), characters=len(event.value))
            if node.value in LOOKALIKES and not event.style and event.tag is None:
                node.unquoted.add(())
        self._values += node.size
        self._characters += node.characters
        if depth + node.depth > MAX_DEPTH:
            raise self._refuse(event, f"the nesting is too deep: the limit is {MAX_DEPTH} levels.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters"
            raise self._refuse(event, f"too much data: the limit is {limits}, with aliases expanded.")
        if isinstance(event, events.CollectionStartEvent):
            tag = self._tag(event, ("map", "seq"))
            values_before, characters_before = self._values, self._characters
            build = self._mapping if isinstance(event, events.MappingStartEvent) else self._sequence
            node = build(depth + 1)
            if tag == _ORDERED_DICT:
                node = self._as_mapping(event, node)
            node.size = self._values - values_before + 1
            node.characters = self._characters - characters_before
        if event.anchor and not alias:
            self._anchors[event.anchor] = node
        return node

    def _tag(self, event: Any, allowed: tuple[str, ...]) -> str | None:
        if event.tag is None:
            return None
        tag = str(event.tag).removeprefix(_STANDARD_TAG)
        if self._foreign and _PLAIN_PYTHON.fullmatch(tag):
            self._remarks.append(f"the Python tag (line {event.start_mark.line + 1}) is read as plain data")
        elif tag not in allowed:
            raise self._refuse(event, f"the tag {brief(tag)} is not supported: a config holds plain values only.")
        return tag

    def _as_mapping(self, event: Any, arguments: Document) -> Document:
        """PyYAML writes an OrderedDict as the arguments that would make it: one list of pairs."""
        match arguments.value:
            case [[*pairs]] if all(isinstance(pair, list) and list(map(type, pair))[:-1] == [str] for pair in pairs):
                lines = arguments.lines.items()
                by_name = {(pairs[int(at[1])][0], *at[3:]): line for at, line in lines if at[2:3] == ("1",)}
                by_name |= {(name,): arguments.lines["0", str(index)] for index, (name, _) in enumerate(pairs)}
                return Document(dict(pairs), by_name, depth=arguments.depth)
        raise self._refuse(event, "an OrderedDict should hold one list of pairs, each with a name and a value.")

    def _scalar(self, event: Any) -> object:
        tag = self._tag(event, ("str", *_TAGGED_TYPES))
        if tag and tag.startswith("python/"):
            return tag.removeprefix(_PYTHON_NAME)
        if tag == "str" or (tag is None and event.style):
            # JSON writes a rare character as two escapes, which YAML leaves apart.
            return event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        value = _plain_value(event.value.strip("\xa0 "))
        if self._foreign and value in _OLD_FLAGS:
            value = _OLD_FLAGS[str(value)]
            self._remarks.append(f"{event.value} (line {event.start_mark.line + 1}) is read as {str(value).lower()}")
        if tag and not isinstance(value, _TAGGED_TYPES[tag]):
            raise self._refuse(event, f"{brief(event.value)} is not a valid {tag}.")
        return float(value) if tag == "float" else value  # type: ignore[arg-type]

    def _sequence(self, depth: int) -> Document:
        result = Document([])
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            item = self._node(event, depth)
            self._adopt(result, str(len(result.value)), event, item)
            result.value.append(item.value)
        return result

    def _mapping(self, depth: int) -> Document:
        result = Document({})
        merges: list[Document] = []
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._refuse(event, "a key must be a plain word.")
            if event.value.startswith("\xa0") and not event.style:
                raise self._refuse(event, "the indent holds a no-break space; indent with ordinary spaces.")
            key = self._node(event, depth).value
            item = self._value_of(key, next(self._events), depth)
            if key == "<<" and not event.style:
                merges.append(item)
                if not all(isinstance(section, dict) for _, section in _merged_sections(item)):
                    raise self._refuse(event, "<< merges sections only.")
                if self._foreign:  # other tools' files use many merges, so a fault is shown where it is written
                    skipped = 1 if isinstance(item.value, list) else 0
                    result.lines = {at[skipped:]: line for at, line in reversed(item.lines.items())} | result.lines
                result.depth = max(result.depth, item.depth)
                continue
            if key in result.value:
                first = next(name for name in result.value if name is key or name == key)  # 1, 1.0 and true are equal
                earlier = f", first on line {result.lines[str(first),]}" if self._numbered else ""
                if not self._foreign:
                    raise self._refuse(event, f"the key {key} is given twice{earlier}. Keep one.")
                self._remarks.append(
                    f"{key} (line {event.start_mark.line + 1}) is given twice{earlier}; the last holds"
                )
            self._adopt(result, str(key), event, item)
            result.value[key] = item.value
        for merge in merges:
            for prefix, section in _merged_sections(merge):
                taken = {key: value for key, value in section.items() if key not in result.value}
                starts = {(*prefix, str(key)) for key in taken}
                result.value |= taken
                result.unquoted |= {at[len(prefix) :] for at in merge.unquoted if at[: len(prefix) + 1] in starts}
        return result

    def _value_of(self, key: object, event: Any, depth: int) -> Document:
        """YAML takes a password that starts with * or ! for an alias or a tag, which the usual message would show."""
        try:
            return self._node(event, depth)
        except InputError:
            if isinstance(event, events.CollectionStartEvent) or not is_secret_key((str(key),)):
                raise
            raise self._refuse(event, f"the value of {key} cannot be read. Put it in quotes.") from None

    @staticmethod
    def _adopt(parent: Document, name: str, event: Any, child: Document) -> None:
        parent.lines[name,] = event.start_mark.line + 1
        parent.lines.update({(name, *key): line for key, line in child.lines.items()})
        parent.unquoted.update((name, *key) for key in child.unquoted)
        parent.depth = max(parent.depth, child.depth + 1)


def check_storable(values: dict[Any, Any], source: str) -> None:
    """Refuses what `parse` would not read back. Parsing is slow, so text that is plainly fine is spared it."""
    text = dump(values)
    if len(text) > MAX_VALUES or not all(map(_PLAIN_LINE.fullmatch, text.splitlines())):
        parse(text, source, numbered=False)


def dump(values: dict[Any, Any]) -> str:
    """YAML that `parse` reads back as `values`, with sections as blocks and lists on one line."""
    return "".join(_block_lines(values, ""))


def _block_lines(section: dict[Any, Any], indent: str) -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{_inline(key)}:\n"
            yield from _block_lines(value, indent + "  ")
        else:
            yield f"{indent}{_inline(key)}: {_inline(value)}\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, float):
        text = {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}.get(repr(value), repr(value))
        return text if "." in text else text.replace("e", ".0e")  # YAML 1.1 readers need the point
    simple = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]{0,200}", value, re.ASCII)
    if simple and value.lower() not in ("null", "true", "false", "y", "n") and value not in LOOKALIKES:
        return str(value)
    return json.dumps(value)
