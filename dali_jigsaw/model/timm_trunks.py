"""timm's networks as trunks, by names such as "timm:vit_small_patch16_224"."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from ..errors import InputError, describe
from ..puzzle.sizes import Size
from .names import TIMM_PREFIX


def is_timm(backbone: object) -> bool:
    return isinstance(backbone, str) and backbone.startswith(TIMM_PREFIX)


def timm_trunk(backbone: str, tile: Size, pretrained: bool = False) -> Any:
    """With no classifier. A ViT is made for tiles, and takes other sizes too."""
    try:
        import timm  # here, since it is optional
    except ImportError as error:
        raise ImportError(
            f"The backbone {backbone} needs timm, which does not import ({error}); run "
            "`pip install timm`."
        ) from None
    name = backbone.removeprefix(TIMM_PREFIX)
    if not timm.is_model(name):  # so that a name in a checkpoint can never start a download
        like = ", ".join(timm.list_models(f"*{name[:8]}*")[:4])
        raise InputError(
            f"timm has no model called {name!r}; timm.list_models() has their names"
            + (f", such as {like}." if like else ".")
        )
    create = functools.partial(timm.create_model, name, pretrained=pretrained, num_classes=0)
    try:
        with contextlib.suppress(TypeError):  # which models that lack these arguments raise
            return create(img_size=tile, dynamic_img_size=True, dynamic_img_pad=True)
        with contextlib.suppress(TypeError):
            return create(img_size=tile)
        return create()
    except (AssertionError, RuntimeError, ZeroDivisionError) as error:
        if pretrained:
            raise InputError(f"timm cannot load {name}'s weights ({describe(error)}).") from error
        raise InputError(
            f"timm cannot make {name} for {tile}-pixel tiles ({error}); choose another tile."
        ) from error


def position_embedding_for(vit: Any, embedding: Any) -> Any:
    """One that was trained at another image size, interpolated as timm does for its own."""
    from timm.layers import resample_abs_pos_embed

    prefix = 0 if getattr(vit, "no_embed_class", False) else vit.num_prefix_tokens
    with contextlib.suppress(RuntimeError):  # it is then reported as one that does not fit
        return resample_abs_pos_embed(embedding, vit.patch_embed.grid_size, None, prefix)
    return embedding
