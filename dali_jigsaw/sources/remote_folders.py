"""List the files under a URL, in an object store or from a web server's index pages."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from urllib.parse import unquote, urljoin, urlsplit

from ..storage.remote import Remote
from ..storage.urls import is_http, join, split_query
from .shards.manifest import read_remote_manifest

_LINK = re.compile(r"""<a\s(?:[^>]*\s)?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.I)
_MOST_DEPTH = 32  # a link on the server's disk may lead round in a loop


def files_matching(remote: Remote, folder: str, pattern: str) -> list[str]:
    """`pattern` is relative to the folder, and ** in it is any depth of folders."""
    if not is_http(folder):
        return remote.glob(folder + pattern)
    from fsspec.utils import glob_translate

    if manifest := read_remote_manifest(remote, folder):  # its server may list no folders
        urls = [join(folder, name) for name in manifest["shards"]]
    else:
        urls = sorted({*_linked_files(remote, folder, unquote(pattern).split("/"), 0)})
    wanted, start = re.compile(glob_translate(unquote(pattern))), len(split_query(folder)[0])
    return [url for url in urls if wanted.match(unquote(split_query(url)[0][start:]))]


def _linked_files(remote: Remote, folder: str, parts: list[str], depth: int) -> Iterator[str]:
    """Only the subfolders that the pattern's `parts` may match are read."""
    if depth > _MOST_DEPTH:
        raise OSError(f"its folders are over {_MOST_DEPTH} deep, so its links may form a loop")
    base, query = split_query(folder)
    page = remote.read(folder).decode(errors="replace")
    own_path, links = unquote(urlsplit(base).path), {}
    for found in _LINK.findall(page):
        link = urlsplit(urljoin(base, html.unescape("".join(found))))
        inside = "/".join(link.path.split("/")[own_path.count("/") :])
        if (
            inside
            and unquote(link.path).startswith(own_path)
            and link.hostname == urlsplit(base).hostname
        ):
            links[inside] = base + inside + (f"?{link.query}" if link.query else query)
    for name, url in links.items():
        if not name.endswith("/"):
            yield url
        elif parts[0] == "**":
            yield from _linked_files(remote, url, parts, depth + 1)
        elif len(parts) > 1 and fnmatch(unquote(name[:-1]), parts[0]):
            yield from _linked_files(remote, url, parts[1:], depth + 1)
