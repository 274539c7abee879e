"""Where samples come from. A source gives bytes or pixels for an index, and decodes nothing."""

from ..options.source import DEFAULT_SHARD_BYTES
from .base import Extents, Source
from .resolve import open_source
from .shards.loaded import LoadedShard
from .shards.source import ShardSource

__all__ = ["DEFAULT_SHARD_BYTES", "Extents", "LoadedShard", "ShardSource", "Source", "open_source"]
