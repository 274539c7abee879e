"""Paths that may be URLs, and URLs that may hold credentials."""

from __future__ import annotations

import os
import re

_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
_URL = re.compile(_SCHEME)
# A secret key may hold slashes, so only a port number tells `host:80/a@b` from `key:se/cret@host`.
_USER = re.compile(rf"({_SCHEME})(?:[^/?]*@|[^/?@:\[]*:(?!\d+[/?])[^@]*@)")
# Outside HTTP, a question mark with no = after it is a wildcard.
_QUERY = re.compile(rf"(https?://[^?]*|{_SCHEME}[^?]*(?=\?[^/]*=))\?.*?(?=::|$)", re.I | re.DOTALL)


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def shown(path: str) -> str:
    """Without any user, password or query, which is where a signed URL has its signature."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", path)) if "://" in path else path


def split_query(path: str) -> tuple[str, str]:
    base, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return base, mark + query


def join(folder: str, path: str) -> str:
    """A folder's query, such as a token for all that is in it, passes on to the path."""
    if is_url(path):
        return path
    if not is_url(folder):
        return os.path.join(folder, path)
    base, query = split_query(folder)
    path = path.lstrip("/").removeprefix("./")
    path = path.replace("#", "%23") if is_http(folder) else path
    return f"{base.rstrip('/')}/{path}{query}"


def parent(path: str) -> str:
    base, query = split_query(path)
    return os.path.dirname(base) + query


def split_sources(text: str) -> list[str]:
    """WebDataset joins patterns with `::`, which an IPv6 address also has, in brackets."""
    return re.split(r"::(?![0-9a-fA-F:]*\])", text)


def absolute(path: str) -> str:
    """A path or pattern that means the same from any working folder."""
    parts = [path] if os.path.lexists(path) else split_sources(path)
    return "::".join(p if is_url(p) else os.path.abspath(os.path.expanduser(p)) for p in parts)


def has_extension(path: str, extensions: str | tuple[str, ...]) -> bool:
    return split_query(path)[0].lower().endswith(extensions)
