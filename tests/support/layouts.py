"""Folders of small images with given names, as downloads have them."""

import zlib

from dali_jigsaw.cli import main

from . import encode, picture, write_tar


def content_of(name):
    """Each name has a picture of its own."""
    return encode(picture(zlib.crc32(name.encode())))


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".tar"):
            write_tar(folder / name, {"0.jpg": content_of(name)})
        else:
            (folder / name).write_bytes(content_of(name))
    return folder


def names(source):
    return [source.name(index) for index in range(len(source))]


def run(*words):
    return main(list(map(str, words)))
