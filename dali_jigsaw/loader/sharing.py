"""In a job of several ranks a DataLoader gives each rank everything, and we give it a share.

Where a script may not expect that, it has to say which it wants.
"""

from __future__ import annotations

from collections.abc import Collection

from torch.utils.data import RandomSampler

from .options import SHUFFLE_BY_DEFAULT, LoaderOptions

CHOOSE = (
    "Pass world_size=1 to give each rank all samples, as a DataLoader does, or world_size="
    '"auto" to share each epoch out, and then sum the ranks\' results.'
)
_PUZZLE_OUTPUTS = {"tiles", "mosaic", "labels", "order"}


def doubt_about_sharing(
    given: LoaderOptions, shuffles: bool, outputs: Collection[str]
) -> str | None:
    """An error's text if the loader looks like one for validation. It was given no world_size."""
    if given.fixed:
        return None
    harm = "so it may be one for validation, of which each rank would score only its share"
    if not shuffles:
        return f"This loader does not shuffle, {harm}. {CHOOSE}"
    is_asked = given.shuffle is not SHUFFLE_BY_DEFAULT or isinstance(given.sampler, RandomSampler)
    if not is_asked and _PUZZLE_OUTPUTS.isdisjoint(outputs):
        return f"This loader gives no puzzle, {harm}. {CHOOSE} For training, pass shuffle=True."
    return None
