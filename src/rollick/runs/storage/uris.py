"""A storage's URI as text. Nothing here contacts it."""

import os
import re

from rollick.base.errors import InputError, brief

LOCAL = "file://"
_SCHEME = r"[A-Za-z][\w+.-]+"
# A secret may hold slashes, so any colon before the host's end counts, unless a port or an IPv6 address explains it.
_PASSWORD = re.compile(r"^[^/]+//[^/:\[]*:(?![0-9]+(/|$))|^https?://[^/]*@")


def is_uri(text: str) -> bool:
    return re.match(rf"({_SCHEME}::)*{_SCHEME}://", text) is not None


def without_secrets(message: str) -> str:
    """For the messages of other libraries, which may quote an endpoint with its password or signature."""
    return re.sub(r"(://[^\s?]*)\?[^\s\"']*", r"\1", re.sub(r"://[^\s/]*@", "://", message))


def checked(uri: str) -> str:
    """The URI without a final slash. Until it is known to hold no secret, no message quotes it."""
    scheme, _, place = uri.partition("://")
    if uri.startswith(LOCAL) and place:
        return LOCAL + _absolute(place)
    if "::" in scheme or re.search(rf"::{_SCHEME}://", place):
        raise InputError("A run's URI cannot be a chain with ::. Name the storage itself, as in s3://bucket/runs.")
    if _PASSWORD.match(uri) or "?" in place:
        variables = f"FSSPEC_{scheme.upper()}_PASSWORD or fsspec's config file"
        raise InputError(
            f"This {scheme}:// URI holds a password or a query, which would be stored with the run and shown. Leave "
            f"it out, and use {'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY' if scheme == 's3' else variables}."
        )
    first, *rest = place.rstrip("/").split("/")
    if not (first or rest) or (not first and scheme == "s3"):
        raise InputError(f"{brief(uri)} names no bucket or folder. Write it as in s3://bucket/runs.")
    if not uri.isprintable() or {".", ".."} & {first, *rest} or "" in rest or re.search(r"[*#\[]", "/".join(rest)):
        raise InputError(f"{brief(uri, 200)} cannot name a run's place. Write it without //, dot folders, *, # or [.")
    return uri.rstrip("/")


def setting_for(storage: str) -> str:
    """`storage` as a run stores it: a path is absolute, so that it means the same from any working folder."""
    if is_uri(storage):
        return checked(storage)
    if not storage.strip() or re.match(rf"{_SCHEME}:|.*://", storage):
        raise InputError("This is neither a URI nor a folder. Write it as in s3://bucket/runs or /mnt/runs, or null.")
    return _absolute(storage)


def uri_for(storage: str) -> str:
    setting = setting_for(storage)
    return setting if is_uri(setting) else LOCAL + setting


def _absolute(path: str) -> str:
    if "\0" in path:
        raise InputError(f"{brief(path)} cannot name a folder.")
    path = re.sub(r"^/(?=[A-Za-z]:)", "", path) if os.sep == "\\" else path  # as in file:///C:/runs
    absolute = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (these keep links, and never raise)
    return absolute.replace(os.sep, "/")  # as fsspec lists them
