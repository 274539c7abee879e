"""Walk all that a user's dataset, function or sampler holds, without running any of its code."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

MOST_ITEMS = 1000  # a longer container holds samples, and is not entered

_ATOMS = frozenset({str, bytes, int, float, bool, type(None), np.int64, np.float64, np.str_})
_LEAVES = np.ndarray, torch.Tensor, Image.Image, types.ModuleType
_SEQUENCES = list, tuple, deque, set, frozenset
_FOREIGN = (sys.stdlib_module_names - {"types", "argparse", "abc"}) | {__name__.partition(".")[0]}

_Members = Iterable[tuple[object, Any]]


def reachable(root: Any, through_code: bool) -> Iterator[tuple[int, Any]]:
    """Each object once, with a 32-bit hash of its path from `root` that is the same in any process.

    `through_code` also enters classes, closures, and the globals that the user's functions name.
    """
    queue, seen = deque([(0, root)]), {id(root): root}
    while queue:
        path, value = queue.popleft()
        yield path, value
        for name, member in _members(value, through_code):
            kind = type(member)
            is_plain = kind in _ATOMS or (kind is tuple and _ATOMS.issuperset(map(type, member)))
            if not is_plain and id(member) not in seen:
                seen[id(member)] = member
                queue.append((zlib.crc32(ascii(name).encode(), path), member))


def attributes_of(value: Any) -> dict[str, Any] | None:
    """The object's own `__dict__`. None for the standard library's objects and for ours."""
    if issubclass(type(value), (*_LEAVES, type, types.FunctionType)) or _is_foreign(type(value)):
        return None
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None


def _members(value: Any, through_code: bool) -> _Members:
    kind = type(value)  # isinstance would ask a proxy for its __class__
    if issubclass(kind, _LEAVES):
        return
    if issubclass(kind, dict) and dict.__len__(value) <= MOST_ITEMS:
        for at, (key, member) in enumerate(list(dict.items(value))):
            yield key if type(key) is str else at, member
    for base in _SEQUENCES:
        if issubclass(kind, base) and base.__len__(value) <= MOST_ITEMS:
            yield from enumerate(list(base.__iter__(value)))
    if issubclass(kind, functools.partial):
        yield from enumerate((value.func, value.args, value.keywords))
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield from enumerate((value.__self__, getattr(value, "__func__", None)))
    elif kind is types.FunctionType:
        yield from _of_a_function(value) if through_code else ()
    elif issubclass(kind, type):
        yield from _of_a_class(value) if through_code else ()
    elif not _is_foreign(kind):
        yield from list((attributes_of(value) or {}).items())
        yield from _slots(value)
        yield "class", kind


def _slots(value: Any) -> _Members:
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # it has not been set
                    yield name, slot.__get__(value)


def _of_a_class(kind: type) -> _Members:
    """A library's methods and inner classes are many, and hold no state of the user's."""
    for base in (base for base in kind.__mro__ if not _is_foreign(base)):
        for name, member in list(vars(base).items()):
            if type(member) in (staticmethod, classmethod):
                member = member.__func__
            if type(member) is types.FunctionType:
                if not _is_installed(member.__code__.co_filename):
                    yield name, member
            elif not name.startswith("__") and not issubclass(type(member), type):
                yield name, member


def _of_a_function(function: types.FunctionType) -> _Members:
    yield from enumerate((function.__defaults__, function.__kwdefaults__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has not been set
            yield name, cell.cell_contents
    if _is_installed(function.__code__.co_filename) or _is_foreign(function):
        return
    names = _names_in(function.__code__)
    for name in (name for name in names if name in function.__globals__):
        yield name, (member := function.__globals__[name])
        is_module = type(member) is types.ModuleType
        if is_module and not _is_installed(vars(member).get("__file__") or ""):
            yield from ((inner, vars(member).get(inner)) for inner in names)


def _names_in(code: types.CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def _is_foreign(definition: Any) -> bool:
    """Of a class or function. A script's settings are often a Namespace, from argparse or types."""
    return str(definition.__module__).partition(".")[0] in _FOREIGN
