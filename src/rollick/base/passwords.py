"""Keeps the passwords in URIs out of text that is stored or shown."""

import re
from collections.abc import Iterable

HIDDEN = "***"
# An unescaped password may hold any sign, so it runs to the word's last @, unless a port explains the colon.
_BEFORE_THE_HOST = re.compile(r'(://[^\s/:\[]{0,200}:)(?![0-9]+/)[^\s"]{0,2000}@')
_IN_THE_QUERY = re.compile(r"(?i)([?&;][\w-]{0,40}(?:password|pwd|secret|token|signature|sig|properties)=)[^\s&\"']+")
_SHORTEST_KNOWN = 4


def without_passwords(text: str, known: Iterable[str] = ()) -> str:
    """`known` are hidden wherever they stand, unless they are so short that they would match ordinary words."""
    for password in sorted(known, key=len, reverse=True):
        text = text.replace(password, HIDDEN) if len(password) >= _SHORTEST_KNOWN else text
    if "://" not in text:
        return text
    return _IN_THE_QUERY.sub(rf"\1{HIDDEN}", _BEFORE_THE_HOST.sub(rf"\1{HIDDEN}@", text))
