"""How a data set is packed. With no `resize`, files are copied unchanged."""

from dataclasses import dataclass

from ..options import CheckedOptions, Flag, int_in_range, option


@dataclass(frozen=True, kw_only=True)
class PackOptions(CheckedOptions):
    shard_size: int = option(2000, int_in_range(1), Flag("samples in a shard", int))
    resize: int | None = option(
        None, int_in_range(2, 8192), Flag("shrink the short side to this, such as 256", int)
    )
    format: str = option(
        "jpeg", flag=Flag("for resized images; png loses nothing", choices=("jpeg", "png"))
    )
    quality: int = option(95, int_in_range(1, 100), Flag("for resized JPEGs", int))
