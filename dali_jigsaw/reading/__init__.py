"""The read stage: a job in, and for each of its rows JPEG bytes, pixels or a failure out.

Reader ► the cache
       ► Fetcher ► bulk reads of files and tars, the shard window, or the source itself
       ► Pillow, for whatever is not left to DALI
"""

from .fetcher import ReadRequest
from .reader import DecodeBudget, Reader
from .samples import ReadReport, Samples

__all__ = ["DecodeBudget", "ReadReport", "ReadRequest", "Reader", "Samples"]
