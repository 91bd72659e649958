"""The one filter that keeps passwords, keys and tokens out of what is shown or shared. See docs/reference/secrets.md.

`without_secrets` is for data, such as a config. `without_passwords` is for messages, which may quote a secret alone.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
FROM_VARIABLE = "from_env_var"
"""`{from_env_var: NAME}` stands for an environment variable's value. The name is no secret."""

_Key = tuple[str, ...]

# Names are matched in lower case, with _ between their words.
_PASSWORD_NAME = re.compile(r"password|passwd|passphrase|pwd$|(^|_)pw$|(^|db_|user_)pass$")
_OTHER_SECRET_NAME = re.compile(
    r"(api|access|secret|private|account|licen[cs]e|auth|app|subscription|signing|encryption)_?keys?(_|$)"
    r"|(api|access|auth|refresh)_?tokens?(_|$)"
    r"|(token|secrets?|credentials?|authori[sz]ation|cookies?|webhook(_url)?)$|(^|_)(auth|bearer)$"
)
_HARMLESS_NAME = re.compile(
    r"_(file|path|dir|folder|from|env|var|variable)$|(^|_)(pad|bos|eos|unk|sep|cls|mask|start|stop|end)_token$"
)
_SECRET_IN_A_QUERY = re.compile(r"(sig|signature|properties)$|^(key|appid)$")
_SECRET_IN_A_QUERY_IF_LONG = re.compile(r"key$|^code$")
"""sort_key=date and code=AAPL say what the task is."""
_WORDS = re.compile(r"([a-z0-9]{1,14}_){2,}[a-z0-9]{1,14}")
_RANDOM_TEXT = r"(?=[\w+=-]*[0-9])(?=[\w+=-]*[A-Za-z])[\w+=-]"
_SECTIONS_OF_NAMES = ("policies", "encoders")
"""The user names their entries, and a policy or an observation may well be called token."""

_USER = r"""[^\s/:\["'=]"""
_HOST = r"@(?!(?:best|latest|champion|all|[0-9_]+)\b(?![.:-]\w)|sha256:)(?=[\w\[])"  # not RUN@best
# A password may hold any sign, so it runs to the last @, unless a port explains the colon.
_BEFORE_A_HOST = (
    re.compile(rf"\A[\w+.:-]{{1,40}}://{_USER}{{0,200}}:(?![0-9]+[/\s])(.{{1,2000}})@"),
    re.compile(r'://[^\s/:\[]{0,200}:(?![0-9]+/)([^\s"]{1,2000})@'),
    # With a mistyped scheme, or none. Such an address may since have been made into an absolute path.
    re.compile(rf"""(?:[:/]/|(?<![^\s"'=(\[,])){_USER}{{1,200}}:(?![/\\]|[0-9]+/|\w+://)([^\s"]{{1,2000}}){_HOST}"""),
    re.compile(rf'/{_USER}{{0,200}}:([^\s"/]{{1,2000}}){_HOST}'),
    re.compile(rf"""(?<![^\s"'=(\[,])(?=[\w+-]{{8,2000}}@)({_RANDOM_TEXT}+){_HOST}[\w-]+[.:]\w"""),
)
_ALONE_BEFORE_A_HOST = re.compile(rf"""(?<![\w+.-])([A-Za-z][\w+.-]{{1,40}})(?::/+|//)([^\s/:"'@]{{1,2000}}){_HOST}""")
_SCHEMES_WITH_A_NAME = re.compile(r"file|s?ftp|.*ssh|smb|(web)?hdfs|abfss?|wasbs?|az|adl|gc?s|oci")
"""In these, what stands alone before the host is a user, a container or a project."""

_NAMED = re.compile(r"""(?<![\w.-])([\w.-]{1,200})(=|["']\s?:\s*|:\s+|["']?[ ,]+(?=[^\s,-]))""")
_QUOTED = r"""\\"(.*?)\\"|"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'"""
_VALUE_IN_A_QUERY = re.compile(r"""([^\s&"']+)""")
_LONG_VALUE_IN_A_QUERY = re.compile(r"""([^\s&"']{12,}|\*\*\*)""")
_VALUE_AFTER_EQUALS = re.compile(rf"""{_QUOTED}|(\{{[^}}]*\}}|[^\s;"']+)""")
_VALUE_AFTER_COLON = re.compile(rf"""{_QUOTED}|([^\s,"'{{}}\[\]][^\n,}}\]]*)""")
_NO_SECRET = re.compile(rf"""(?i)["']*(null|none|true|false|[0-9]{{1,3}}|\{{"?{FROM_VARIABLE}.*)?[.,)]*""")
_HEADER_NAME = re.compile(r"(?i)x-.*|(proxy-)?authorization|cookie")
_BEARER = re.compile(rf"\bBearer ({_RANDOM_TEXT}[\w+=./~-]{{7,}})")
_SIGN_OF_A_SECRET = re.compile(r"(?i)[@=\\]|pass|pw|secret|token|key|auth|credential|cookie|webhook|bearer")

_SHORTEST_KNOWN, _SHORTEST_WITHIN_A_WORD = 4, 8
_known: set[str] = set()
"""The secrets of every config that this process has read."""


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name[-200:])
    return spaced.lower().rstrip("_0123456789")


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = _words(name)
    return bool(_PASSWORD_NAME.search(words) or _OTHER_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def is_secret_key(key: _Key) -> bool:
    """Whether all text under `key` is secret. Its parts may be dotted."""
    parts = ".".join(key).split(".")
    if parts[-1] == FROM_VARIABLE:
        return False
    pairs = zip(["", *parts], parts, strict=False)
    return any(_is_secret_name(name) and section not in _SECTIONS_OF_NAMES for section, name in pairs)


def may_hold_secrets(config_text: str) -> bool:
    """A quick look. If it is False, `without_secrets` finds nothing in what the text holds."""
    return _SIGN_OF_A_SECRET.search(config_text) is not None


def _is_secret_as_a_whole(value: object, key: _Key) -> bool:
    if not key:
        return False
    name = _words(key[-1])
    if type(value) is int:  # as YAML reads a password of digits
        return value >= (1000 if _PASSWORD_NAME.search(name) else 10**9) and is_secret_key(key)
    if not isinstance(value, str) or value in ("", "none"):
        return False
    # A name such as openai_key says too little, since goal_key is as likely. So its value decides.
    return is_secret_key(key) or (name.endswith("key") and _looks_random(value))


def _looks_random(text: str) -> bool:
    return bool(re.fullmatch(f"{_RANDOM_TEXT}{{20,}}", text)) and not _WORDS.fullmatch(text)


def _is_secret_flag(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--?[A-Za-z][\w-]*", word)) and is_secret_key((word,))


def _is_value_of_a_secret_flag(items: Sequence[Any], index: int) -> bool:
    """In a list of arguments, such as [--password, TEXT]."""
    is_value = isinstance(items[index], str) and not items[index].startswith("--")
    return index > 0 and is_value and _is_secret_flag(items[index - 1])


def _named_value(text: str, named: re.Match[str]) -> re.Match[str] | None:
    """The secret after `name=`, `--name`, or `name:` in a dict or a header, if the name says that there is one."""
    name, sign = named.groups()
    before = text[max(named.start() - 2, 0) : named.start()]
    if sign.endswith((" ", ",")) and ":" not in sign:
        return _VALUE_AFTER_EQUALS.match(text, named.end()) if _is_secret_flag(name) else None
    is_secret = is_secret_key((name,))
    if sign == "=" and before.endswith(("?", "&")):
        if is_secret or _SECRET_IN_A_QUERY.search(_words(name)):
            return _VALUE_IN_A_QUERY.match(text, named.end())
        may_be_secret = _SECRET_IN_A_QUERY_IF_LONG.search(_words(name))
        return _LONG_VALUE_IN_A_QUERY.match(text, named.end()) if may_be_secret else None
    if not is_secret:
        return None
    if sign == "=":
        return _VALUE_AFTER_EQUALS.match(text, named.end())
    is_in_a_dict = not sign.startswith(":") or before.rstrip().endswith(("{", ","))
    return _VALUE_AFTER_COLON.match(text, named.end()) if is_in_a_dict or _HEADER_NAME.fullmatch(name) else None


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the text has what looks like a secret. They may overlap."""
    if "@" in text:
        for pattern in _BEFORE_A_HOST:
            yield from (match.span(1) for match in pattern.finditer(text))
        for match in _ALONE_BEFORE_A_HOST.finditer(text):
            if not _SCHEMES_WITH_A_NAME.fullmatch(match[1].lower()):
                yield match.span(2)
    for named in _NAMED.finditer(text):
        value = _named_value(text, named)
        if value and value.lastindex and not _NO_SECRET.fullmatch(value[value.lastindex]):
            yield value.span(value.lastindex)
    yield from (match.span(1) for match in _BEARER.finditer(text))


def _without_patterns(text: str) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(_spans(text)):
        if start >= position:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def without_secrets(value: Any, key: _Key = ()) -> Any:
    """A copy with `***` for each secret. It depends on nothing else, and a second pass changes nothing."""
    if isinstance(value, dict):
        return {name: without_secrets(item, (*key, str(name))) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [
            HIDDEN if _is_value_of_a_secret_flag(value, index) else without_secrets(item, key)
            for index, item in enumerate(value)
        ]
        return items if isinstance(value, list) else tuple(items)
    if _is_secret_as_a_whole(value, key):
        return HIDDEN
    return _without_patterns(value) if isinstance(value, str) else value


def secrets_in(value: Any, key: _Key = ()) -> Iterator[tuple[_Key, str]]:
    """What `without_secrets` hides, each with its key. One that was hidden before comes as `***`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, (*key, str(name)))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            if _is_value_of_a_secret_flag(value, index):
                yield key, item
            else:
                yield from secrets_in(item, key)
    elif _is_secret_as_a_whole(value, key):
        yield key, str(value)
    elif isinstance(value, str):
        yield from ((key, value[start:end]) for start, end in _spans(value))


def remember(value: Any, key: _Key = ()) -> None:
    """From now on, messages hide the secrets in `value` wherever they stand."""
    for _, secret in secrets_in(value, key):
        _known.update((secret, unquote(secret), repr(secret)[1:-1]), (inner for _, inner in secrets_in(secret)))


def without_passwords(text: str, known: Iterable[str] = ()) -> str:
    """Also hides `known`, and what was remembered, unless it is so short that it would match ordinary words."""
    text = _without_patterns(text)
    for secret in sorted(_known.union(known), key=len, reverse=True):
        if len(secret) >= _SHORTEST_WITHIN_A_WORD:
            text = text.replace(secret, HIDDEN)
        elif len(secret) >= _SHORTEST_KNOWN:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, text)
    return text
