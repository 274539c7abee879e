"""Where samples come from. A source gives bytes or pixels for an index, and decodes nothing."""

from .base import Extents, LoadedShard, Source, whole_shards
from .resolve import open_source

__all__ = ["Extents", "LoadedShard", "Source", "open_source", "whole_shards"]
