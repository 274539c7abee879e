"""Keep output out of the data, where it would replace a file or be read as a sample."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import InputError
from ..storage.urls import has_extension, is_url
from ..storage.writing import refuse_inside
from .file_names import KNOWN_EXTENSIONS
from .patterns import would_match
from .source import Source


def refuse_outputs(source: Source, *outputs: Path) -> None:
    report = source.scan_report()
    for output in outputs:
        refuse_inside(output, report.folders)
        real, may_be_a_sample = output.resolve(), has_extension(str(output), KNOWN_EXTENSIONS)
        for given in (path for path in report.inputs if not is_url(path)):
            if real == Path(given).resolve() or (may_be_a_sample and would_match(given, real)):
                raise InputError(f"{output} would be among the data {given}; choose another place.")
        if may_be_a_sample and real.exists() and _names(source, output):
            raise InputError(f"{output} is one of the data's samples; choose another place.")


def _names(source: Source, output: Path) -> bool:
    files = (file for part in source.parts for file in part.store.column("file") or ())
    real = output.resolve()
    ends = output.name, real.name
    namesakes = (file for file in files if isinstance(file, str) and file.endswith(ends))
    return any(os.path.realpath(file) == str(real) for file in namesakes)
