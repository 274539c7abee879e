"""The Context Free Network and its trunks."""

from ..options.model import BACKBONES
from .cfn import CFN
from .trunks import AlexNetTrunk, load_trunk

__all__ = ["BACKBONES", "CFN", "AlexNetTrunk", "load_trunk"]
