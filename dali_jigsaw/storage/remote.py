"""Objects at URLs, through fsspec. No error from here holds a credential."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit, urlunsplit
from urllib.request import getproxies

import numpy as np

from ..concurrency import stalls
from ..concurrency.per_process import PerProcess
from ..errors import FatalReadError, InputError, describe
from .retries import is_shortage, retrying
from .seekable import SeekableFile
from .urls import is_http, redact, split_query, without_credentials

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_PACKAGES = {"s3": "s3fs", "gcs": "gcsfs", "http": "aiohttp requests"}
_LARGEST_REQUEST, _SMALLEST_REQUEST = 2**25, 2**15
_WORTH_RETRYING = (408, 425, 429)  # and any status from 500 up

_Value = TypeVar("_Value")


class RefusedError(FatalReadError):
    """The server will not give this object, as when it answers 403."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def require_support(url: str) -> None:
    """Raise unless this kind of URL can be read. Nothing is requested."""
    import fsspec

    scheme = url.partition("://")[0].lower()
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        extra = _EXTRAS.get(scheme, "")
        remedy = (
            f"run `pip install {_PACKAGES.get(extra)}`, which is the extra dali-jigsaw[{extra}]"
        )
        raise ImportError(
            f"Reading {redact(url)} needs a package that does not import "
            f"({error.__cause__ or error}): {remedy if extra else describe(error)}."
        ) from None
    except ValueError:
        raise InputError(f"{redact(url)} cannot be read: fsspec knows no {scheme}://.") from None
    if scheme in _EXTRAS and not is_http(url) and redact(url) != url:
        raise InputError(
            f"The URL of {redact(url)} has credentials in it, which {scheme}:// does not take; "
            "give them in the environment or in storage_options."
        )


class Remote:
    """Passing failures are retried. A missing object is a FileNotFoundError."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._options = dict(options or {})
        self._systems: PerProcess[dict[str, Any]] = PerProcess(dict)  # by scheme

    def stamp(self, url: str) -> tuple[int, int, int]:
        """The size, or -1 if the server does not say, and what changes with the content."""
        info = self._call(url, lambda system: system.info(_as_sent(url)))
        marks = ("ETag", "etag", "Last-Modified", "LastModified", "updated", "mtime")
        mark = next((info[name] for name in marks if info.get(name)), "")
        return -1 if info.get("size") is None else info["size"], zlib.crc32(f"{mark}".encode()), 0

    def read(self, url: str) -> bytes:
        return self._call(url, lambda system: system.cat_file(_as_sent(url)))

    def open(self, url: str, size: int) -> RemoteFile:
        return RemoteFile(self, url, size) if size >= 0 else RemoteFile.of(self, url)

    def is_there(self, url: str, refusals: list[RefusedError] | None = None) -> bool:
        """Also where the server fails, since reading it will then name the fault."""
        try:
            self.stamp(url)
        except RefusedError as error:
            if refusals is not None:
                refusals.append(error)
            return False
        except FatalReadError:
            raise
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    def glob(self, pattern: str) -> list[str]:
        """In an object store, of which fsspec lists no more than the pattern needs."""
        found = self._call(pattern, lambda system: system.glob(pattern, detail=True))
        scheme = pattern.partition("://")[0]
        return sorted(
            f"{scheme}://{path}" for path, info in found.items() if info["type"] == "file"
        )

    def _call(self, url: str, use: Callable[[Any], _Value]) -> _Value:
        def attempt() -> _Value:
            try:
                with stalls.watching(redact(url)):
                    return use(self._system(url))
            except Exception as error:
                ours = self._translate(error, url)
            raise ours  # out here, so that it has no link to an error that may quote the URL

        return retrying(attempt)

    def _system(self, url: str) -> Any:
        import fsspec

        systems, scheme = self._systems.get(), url.partition("://")[0].lower()
        if scheme not in systems:
            options = {"skip_instance_cache": True, "use_listings_cache": False, **self._options}
            if is_http(url):  # or aiohttp would ignore http_proxy, and quote signed URLs again
                client = {"trust_env": bool(getproxies()), "requote_redirect_url": False}
                options |= {
                    "encoded": True,
                    "client_kwargs": client | options.get("client_kwargs", {}),
                }
            systems[scheme] = fsspec.filesystem(scheme, **options)
        return systems[scheme]

    def _translate(self, error: BaseException, url: str) -> Exception:
        if is_http(url) and isinstance(error, FileNotFoundError) and error.__cause__:
            error = error.__cause__  # fsspec calls any failed request a missing file
        status, headers = _reply(error)
        kind = type(error).__name__
        text = self._without_secrets(describe(error), url)
        if status:
            text = f"the server answers {status}" + ("" if is_http(url) else f": {text}")
        elif is_shortage(error):
            number = getattr(error, "errno", None) or errno.ENOMEM
            return OSError(number, os.strerror(number))
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            return FileNotFoundError(errno.ENOENT, "there is no such object")
        is_refused = 400 <= status < 500 and status not in _WORTH_RETRYING
        # S3 answers 400 to a token that has expired.
        of_credentials = status in (401, 403) or (status == 400 and not is_http(url))
        message = f"Cannot read {redact(url)}: {text}; check the URL and storage_options."
        if of_credentials or isinstance(error, PermissionError) or "Credential" in kind:
            message = (
                f"The credentials for {redact(url)} are missing, expired or refused ({text}); give "
                "them in the environment or in storage_options, which for a public bucket is "
                '{"anon": true} on S3 and {"token": "anon"} on Google Cloud.'
            )
        if is_refused:
            return RefusedError(message, status)
        if isinstance(error, PermissionError | TypeError | ValueError) or re.search(
            "Credential|Certificate", kind
        ):
            return FatalReadError(message)
        # botocore has already tried several times when it gives up on an endpoint.
        transient = OSError(errno.ECONNREFUSED if "Endpoint" in kind else errno.ECONNRESET, text)
        vars(transient)["retry_after"] = _seconds(headers.get("retry-after", ""))
        return transient

    def _without_secrets(self, text: str, url: str) -> str:
        base, query = split_query(url)
        user = base.partition("://")[2].rpartition("@")[0] if redact(base) != base else ""
        secrets = [*user.split(":"), *(part.partition("=")[2] for part in query.split("&"))]
        secrets += [*map(unquote, secrets), *_secret_options(self._options)]
        text = without_credentials(text)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "…") if len(secret) > 3 else text
        return text[:200]


class RemoteFile(SeekableFile):
    """Reads are range requests, which shrink when connections drop, so that they get through."""

    def __init__(self, remote: Remote, url: str, size: int) -> None:
        self._remote, self._url, self.size = remote, url, size
        self._step = _LARGEST_REQUEST
        self._whole: bytes | None = None
        self.ignores_ranges = False

    @classmethod
    def of(cls, remote: Remote, url: str) -> RemoteFile:
        """For an object of unknown size, which has to be read at once."""
        whole = remote.read(url)
        file = cls(remote, url, len(whole))
        file._whole = whole
        return file

    def readinto(self, buffer: Any) -> int:
        out, first = np.frombuffer(buffer, np.uint8), self.position
        end = min(self.size, first + len(out))
        while self.position < end:
            if self._whole is None:
                part = self._remote._call(self._url, lambda system: self._request(system, end))
            if self._whole is not None:
                part = memoryview(self._whole)[self.position : end]
            out[self.position - first :][: len(part)] = np.frombuffer(part, np.uint8)
            self.position += len(part)
        return self.position - first

    def _request(self, system: Any, end: int) -> bytes | memoryview:
        wanted = min(self._step, end - self.position)
        step, self._step = self._step, max(_SMALLEST_REQUEST, wanted // 2)
        part = system.cat_file(_as_sent(self._url), start=self.position, end=self.position + wanted)
        if len(part) == self.size:
            self._whole, self.ignores_ranges = part, wanted < self.size
        elif len(part) != wanted:
            raise OSError(f"the server sent {len(part):,} bytes in place of {wanted:,}")
        self._step = step
        return part


def _as_sent(url: str) -> str:
    """An HTTP URL as it is, with only what no URL may hold quoted."""
    if not is_http(url):
        return url
    scheme, host, path, query, _ = urlsplit(re.sub(r"%(?![0-9a-fA-F]{2})", "%25", url))
    if "/../" in path or "/./" in path:
        path = posixpath.normpath(path)
    path, query = (quote(os.fsencode(part), "%/?:@!$&'()*+,;=[]") for part in (path, query))
    return urlunsplit((scheme, host, path, query, ""))


def _reply(error: BaseException) -> tuple[int, dict[str, str]]:
    """The HTTP status or 0, and the headers, from an error of aiohttp, gcsfs or s3fs."""
    response = getattr(error.__cause__, "response", None)
    of_s3 = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    status = (
        of_s3.get("HTTPStatusCode") or getattr(error, "status", None) or getattr(error, "code", 0)
    )
    headers = of_s3.get("HTTPHeaders") or getattr(error, "headers", None) or {}
    is_error = isinstance(status, int) and status >= 400
    return status if is_error else 0, {name.lower(): value for name, value in headers.items()}


def _seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return int(retry_after) if retry_after.isdecimal() else 0


def _secret_options(options: Any) -> Iterator[str]:
    """Any text among them may be one, except for where the server is."""
    if isinstance(options, str):
        yield from () if is_http(options) and redact(options) == options else [options]
    elif isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from _secret_options(value)
