"""How a data set is packed. With no `resize`, files are copied unchanged."""

import functools
import json
from dataclasses import asdict, dataclass
from typing import Any

from ..options import CheckedOptions, Flag, int_in_range, option
from ..puzzle.fields import MAX_CROP
from ..puzzle.sizes import INTERPOLATIONS, Size, checked_size, size_from_text


@dataclass(frozen=True, kw_only=True)
class PackOptions(CheckedOptions):
    shard_size: int = option(2000, int_in_range(1), Flag("samples in a shard", int))
    resize: Size | None = option(
        None,
        functools.partial(checked_size, least=2, most=MAX_CROP),
        Flag(
            "shrink the short side to this, such as 256; or give the exact size",
            size_from_text,
            metavar="N|HxW",
        ),
    )
    interpolation: str = option("bilinear", flag=Flag("for --resize", choices=INTERPOLATIONS))
    format: str = option(
        "jpeg", flag=Flag("for resized images; png loses nothing", choices=("jpeg", "png"))
    )
    quality: int = option(95, int_in_range(1, 100), Flag("for resized JPEGs", int))

    def as_dict(self) -> dict[str, Any]:
        """As pack.json has them, where no "interpolation" means bilinear."""
        stored = json.loads(json.dumps(asdict(self)))
        return {key: value for key, value in stored.items() if value != "bilinear"}
