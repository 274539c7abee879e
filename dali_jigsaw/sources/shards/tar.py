"""Find the samples in a tar: WebDataset's convention, ImageNet's, or a packed-up folder."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import tarfile
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ...errors import InputError
from ...images.formats import EXTENSIONS
from ...images.sample import Sample
from ..columns import label_column
from ..file_names import is_hidden
from ..labels import label_text
from . import inflate
from .file import ShardFile
from .index import Member, ShardIndex, make_index
from .keys import choose_images

_BLOCK = 512
_LONGEST_LABEL = 2**16
_METADATA = re.compile(r"__[^/]*__(/|$)")  # which WebDataset passes over


class TarFormat:
    def scan(self, file: ShardFile) -> ShardIndex:
        stored, keys = file.stored(), (file.options.image_key, file.options.label_key)
        if isinstance(stored, str) and not inflate.is_gzip(stored):
            with file.open() as tar:
                members, damage, ends = find_samples(tar, *keys)
            return make_index(file, members, keys=ends, damage=damage, is_read_whole=False)
        content, gzip_damage = inflate.load(stored, file.options.max_shard_bytes)
        members, damage, ends = find_samples(inflate.as_file(content), *keys)
        sizes = {"size": len(content), "memory": len(content), "checksums": file.checksums()}
        crc = zlib.crc32(content.data)
        return make_index(file, members, crc, keys=ends, damage=gzip_damage or damage, **sizes)

    def load(self, file: ShardFile, index: ShardIndex, group: int, first: int) -> _LoadedTar:
        limit, was_damaged = file.options.max_shard_bytes, bool(index.damage)
        content = inflate.load_as_scanned(file.stored(), limit, int(index.size), was_damaged)
        return _LoadedTar(content, index, first)


@dataclass(frozen=True, eq=False)
class _LoadedTar:
    content: np.ndarray
    index: ShardIndex
    first: int

    def read(self, place: int) -> Sample:
        offset, length = self._extents(place)
        if offset + length > len(self.content):
            raise InputError("its shard ends before this sample does")
        return self.content[offset : offset + length].tobytes()

    def locate(self, places: np.ndarray) -> tuple[Any, Any]:
        offsets, lengths = self._extents(places)
        is_whole = (lengths > 0) & (offsets + lengths <= len(self.content))
        return np.where(is_whole, offsets + self.content.ctypes.data, 0), lengths

    def _extents(self, places: Any) -> tuple[Any, Any]:
        return self.index.offsets[places - self.first], self.index.lengths[places - self.first]


def find_samples(
    file: IO[bytes], image_key: str | None = None, label_key: str | None = None
) -> tuple[list[Member], str, list[str]]:
    """The images as they are stored, any damage ("" if none), and the members' extensions."""
    members, damage = _members(file)
    members = [member for member in members if not _METADATA.match(member.name)]
    label_end, labels = "." + (label_key or "cls").lower().lstrip("."), {}
    for member in members:
        if member.name.lower().endswith(label_end) and member.length <= _LONGEST_LABEL:
            file.seek(member.offset)
            labels[member.name[: -len(label_end)]] = _label(file.read(member.length))
    chosen = choose_images([member.name for member in members], labels, image_key)
    samples = [members[at]._replace(label=label) for at, label in chosen]
    if not samples and any(member.name.endswith(".tar") for member in members):
        damage = damage or "it holds other tars and no images; unpack this outer one"
    extensions = Counter(posixpath.basename(m.name).partition(".")[2] for m in members)
    keys = [extension for extension, _ in extensions.most_common(20)]
    return sorted(samples, key=lambda member: member.offset), damage, keys


def _label(content: bytes) -> str:
    text = content.decode(errors="replace").strip()
    if not text.startswith("{"):
        return text
    try:
        row = json.loads(text)
        return label_text(row.get(label_column("", list(row), None, list(row))))
    except (ValueError, RecursionError):  # no JSON, or no single label in it
        return ""


def _members(file: IO[bytes]) -> tuple[list[Member], str]:
    """tarfile takes a damaged header for the end, so the walk resumes at the next good one."""
    size = file.seek(0, os.SEEK_END)
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    damage, start = "", 0
    while start is not None:
        end = file.seek(start)
        with (
            contextlib.suppress(tarfile.TarError, ValueError, OverflowError),
            tarfile.open(fileobj=file, mode="r:") as archive,
        ):
            while (info := archive.next()) and archive.offset > end:
                end, name = archive.offset, posixpath.normpath(info.name).lstrip("/")
                if info.isreg() and not info.issparse() and 0 <= info.size < 2**62:
                    member = Member(name, info.offset_data, info.size, "", _checksum(file, info))
                elif target := by_name.get(_link_target(info, name)):
                    member = target._replace(name=name)
                else:
                    continue
                by_name[name] = member
                if not any(is_hidden(part) and part != ".." for part in name.split("/")):
                    members.append(member)
        following, passed_data = _next_header(file, end, skip_first=end == start)
        if end == 0 and following is None and (passed_data or not size):
            damage = "it is no tar file" if size else "it is empty"
        elif end + _BLOCK > size:
            damage = damage or f"it is cut short at {size:,} bytes"
        elif passed_data:
            damage = damage or f"it has no valid tar header at byte {end:,}"
        if following is None:
            break
        start = following
    return members, damage


def _checksum(file: IO[bytes], info: tarfile.TarInfo) -> int:
    """Two compressed images of one length differ in any piece, and a JPEG's start was read with
    its header. Uncompressed ones may differ in a single row, so those are read whole."""
    name, start, length = info.name.lower(), info.size // 2, 4096
    if name.endswith((".jpg", ".jpeg")):
        start = 0
    elif name.endswith(EXTENSIONS) and not name.endswith((".png", ".webp")):
        start, length = 0, 2**28
    file.seek(info.offset_data + start)
    return zlib.crc32(file.read(min(info.size - start, length)))


def _link_target(info: tarfile.TarInfo, name: str) -> str:
    if not (info.islnk() or info.issym()):
        return ""
    folder = posixpath.dirname(name) if info.issym() else ""
    return posixpath.normpath(posixpath.join(folder, info.linkname)).lstrip("/")


def _next_header(file: IO[bytes], start: int, skip_first: bool) -> tuple[int | None, bool]:
    """The next block that is marked as a header, and whether more than zeros lay before it."""
    file.seek(start)
    passed_data = False
    while data := file.read(2048 * _BLOCK):
        blocks = np.frombuffer(data + bytes(-len(data) % _BLOCK), np.uint8).reshape(-1, _BLOCK)
        marked = (blocks[:, 257:262] == np.frombuffer(b"ustar", np.uint8)).all(axis=1)
        marked[0] &= not skip_first
        found = int(marked.argmax()) if marked.any() else len(blocks)
        passed_data |= bool(blocks[:found].any())
        if found < len(blocks):
            return start + found * _BLOCK, passed_data
        start, skip_first = start + len(data), False
    return None, passed_data
