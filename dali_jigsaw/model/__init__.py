"""The Context Free Network and its trunks."""

from .cfn import BACKBONES, CFN
from .trunks import AlexNetTrunk, load_trunk

__all__ = ["BACKBONES", "CFN", "AlexNetTrunk", "load_trunk"]
