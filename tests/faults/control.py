"""Build and steer shim.cc."""

import os
import subprocess
from pathlib import Path

import numpy as np

OPEN, READ, LIST = 1, 2, 4
STALL, SLOW = -1, -2
_NUMBERS = "calls error spared left per_mille seen hits inside most_inside"
_CONTROL = np.dtype([*((name, "i8") for name in _NUMBERS.split()), ("match", "S256")])


def build_shim(folder):
    source, shim = Path(__file__).with_name("shim.cc"), folder / "shim.so"
    subprocess.run(
        ["g++", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-o", shim, "-ldl"],
        check=True,
    )
    return shim


class Faults:
    def __init__(self, path, shim=None):
        self._state = np.memmap(path, _CONTROL, "r+" if os.path.exists(path) else "w+", shape=())
        self.environment = {"FAULTS": str(path), "LD_PRELOAD": str(shim)}

    def inject(self, match, error, calls=OPEN | READ, *, after=0, times=2**62, share=1.0):
        self.clear()
        self._state[...] = (0, error, after, times, share * 1000, 0, 0, 0, 0, os.fsencode(match))
        self._state["calls"] = calls

    def clear(self):
        self._state["calls"] = self._state["error"] = 0

    def __getitem__(self, name):
        return int(self._state[name])
