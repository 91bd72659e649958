"""The Markdown pages in the root and under docs/, and their fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

from support.command import TESTS

ROOT = TESTS.parent
_ROOT_PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES = {path.stem: path for path in (*_ROOT_PAGES, *sorted(ROOT.glob("docs/**/*.md")))}
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^(?:for (?:.*\bdone|(?s:.*?)^done)|[^#\n](?:\\\n|.)*)$", re.MULTILINE)


class Sample(NamedTuple):
    """A block, or one command of a shell block."""

    language: str
    text: str
    page: Path
    line: int

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}, line {self.line}"

    @property
    def file_name(self):
        """Of a block that begins with a comment such as `# maze.py`."""
        comment = re.match(r"# ([\w-]+\.(py|yaml))\n", self.text)
        return comment and comment[1]


def samples_of(page):
    text = page.read_text(encoding="utf-8")
    assert "```" not in prose_of(page), f"{page} has a fence that opens or closes no block"
    for block in _BLOCK.finditer(text):
        indent = block[1]
        language = block[2] or "text"
        line = text.count("\n", 0, block.start(3)) + 1
        body = re.sub(f"(?m)^{indent}", "", block[3])
        if language == "sh":
            for command in _COMMAND.finditer(body):
                yield Sample(language, command[0], page, line + body.count("\n", 0, command.start()))
        else:
            yield Sample(language, body, page, line)


def prose_of(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))
