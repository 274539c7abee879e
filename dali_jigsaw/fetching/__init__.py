"""The fetch stage: a job in, and its samples' bytes out. It decodes nothing."""

from .fetcher import Fetcher, ReadRequest
from .samples import ReadReport, Samples

__all__ = ["Fetcher", "ReadReport", "ReadRequest", "Samples"]
