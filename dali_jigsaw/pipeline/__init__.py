"""The DALI backend.

read stage ► prefetcher ► external_source ► decoder ► our operator ► DALIGenericIterator
"""

import importlib
import sys

GET_DALI = "run `pip install nvidia-dali-cuda120`" if sys.platform == "linux" else "it needs Linux"


def why_no_dali() -> str | None:
    """None where DALI imports."""
    try:
        importlib.import_module("nvidia.dali")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
