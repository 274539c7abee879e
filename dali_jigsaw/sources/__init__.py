"""Where samples come from. A source gives bytes or pixels for an index, and decodes nothing."""

from .base import Extents, Source
from .resolve import open_source
from .shards.loaded import LoadedShard
from .shards.source import ShardSource

__all__ = ["Extents", "LoadedShard", "ShardSource", "Source", "open_source"]
