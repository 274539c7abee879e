"""Where samples come from. A source gives bytes or pixels for an index, and decodes nothing."""

from .base import Extents, Source
from .options import DEFAULT_SHARD_BYTES
from .resolve import open_source
from .shards.loaded import LoadedShard
from .shards.source import ShardSource

__all__ = ["DEFAULT_SHARD_BYTES", "Extents", "LoadedShard", "ShardSource", "Source", "open_source"]
