"""Paths that may be URLs, and URLs that may hold credentials."""

from __future__ import annotations

import itertools
import os
import re

from ..errors import UnplacedError

_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
_URL = re.compile(_SCHEME)
# A password may hold @ and /. So it ends at the first @ that a host's name follows, or else at the
# last one; and only a port number tells `host:80/a@b` from `key:se/cret@host`.
_HOST = r"(?:[^\s/?@.]+(?:\.[^\s/?@.]+)+|[^\s/?@]+:\d+|localhost)(?:[/?]|$)"
_USER = rf"(?:[^\s/?@:\[]*:(?!\d+[/?])(?:\S*?@(?={_HOST})|\S*@)|[^\s/?]*@)"
_WITH_USER = re.compile(f"({_SCHEME}){_USER}")
# Outside HTTP, a question mark with no = after it is a wildcard.
_QUERY = re.compile(rf"(https?://[^?]*|{_SCHEME}[^?]*(?=\?[^/]*=))\?.*?(?=::|$)", re.I | re.DOTALL)

# In running text, where a URL that was taken for a path has lost its second slash.
_USER_IN_TEXT = re.compile(rf"(\b[a-zA-Z][a-zA-Z0-9]{{1,9}}://?){_USER}")
_QUERY_IN_TEXT = re.compile(
    r"(\b(?:https?:/[^\s?]*|[a-z][a-z0-9]{1,9}:/[^\s?]*(?=\?\S*=)))\?\S*?(?=[.,;:'\")\]]*(\s|$))",
    re.I,
)


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def redact(path: str) -> str:
    """Without any user, password or query, which is where a signed URL has its signature."""
    return (
        _QUERY.sub(r"\1", _WITH_USER.sub(r"\1", path))
        if "://" in path
        else without_credentials(path)
    )


def without_credentials(text: str) -> str:
    """As `redact`, for every URL in a message."""
    return _QUERY_IN_TEXT.sub(r"\1", _USER_IN_TEXT.sub(r"\1", text)) if ":/" in text else text


def with_slashes(path: str) -> str:
    """So that paths split and sort on Windows as they do elsewhere."""
    return path.replace(os.sep, "/")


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
    path = path.replace("#", "%23").replace("?", "%3F") if is_http(folder) else path
    return f"{base.rstrip('/')}/{path}{query}"


def parent(path: str) -> str:
    base, query = split_query(path)
    return os.path.dirname(base) + query


def split_sources(text: str) -> list[str]:
    """WebDataset joins patterns with `::`, which a password or an IPv6 address may also have."""
    masked = _WITH_USER.sub(lambda user: "_" * len(user[0]), text)
    cuts = [
        -2,
        *(found.start() for found in re.finditer(r"::(?![0-9a-fA-F:]*\])", masked)),
        len(text),
    ]
    return [text[start + 2 : end] for start, end in itertools.pairwise(cuts)]


def absolute(path: str) -> str:
    """A path or pattern that means the same from any working folder."""
    refuse_pipe(path)
    parts = [path] if os.path.lexists(path) else split_sources(path)
    return "::".join(p if is_url(p) else os.path.abspath(os.path.expanduser(p)) for p in parts)


def refuse_pipe(path: str) -> None:
    if re.search(r"(^|::)pipe:", path) and not os.path.lexists(path):
        raise UnplacedError(
            "WebDataset's pipe: commands are not run; give the shards' URLs instead."
        )


def has_extension(path: str, extensions: str | tuple[str, ...]) -> bool:
    return split_query(path)[0].lower().endswith(extensions)
