"""JigsawLoader: epochs, ranks, resume and bad samples, over either backend."""

from .loader import JigsawLoader

__all__ = ["JigsawLoader"]
