"""Inputs that could take gigabytes, under a cap on memory."""

import json
import sys

import pytest

from .support import NEEDS_DALI, ROOT, python

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_DATA"),
]

CAPPED = """
import resource, sys, psutil, pytest
from dali_jigsaw import *
from dali_jigsaw.cli import main
photos, scratch = sys.argv[1:]
JigsawLoader(photos, batch_size=1, num_workers=1, device="cpu").peek()
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**30, -1))
"""


def test_each_works_or_is_refused_by_its_limit(photos, tmp_path):
    manifest = json.loads((ROOT / "tests/stored/v1/pack/pack.json").read_text())
    del manifest["complete"]
    for name, text in {
        "deep/pack.json": "[" * 99_999,
        "deep/0.tar": "",
        "open/pack.json": json.dumps(manifest),
        "open/0.tar": "",
        "a.json": '{"data": ' + "[" * 99_999 + "]" * 99_999 + "}",
        "a.toml": "data = " + "[" * 500 + "]" * 500,
        "ids.txt": f"{photos}/000.jpg 999999999\n{photos}/001.jpg 7\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    code = """
for pattern in ("{0..9999999999}.tar", "{a,{0..1999}{0..1999}{0..1999}}.tar"):
    with pytest.raises(ValueError, match="over 2,000,000 files"):
        open_source(pattern)
for folder, message in (("deep", "nested more than 100 deep"), ("open", "lacks 'complete'")):
    with pytest.raises(ValueError, match=message):
        open_source(f"{scratch}/{folder}")
assert [main(["train", "--config", f"{scratch}/a.{kind}"]) for kind in ("json", "toml")] == [1, 1]
assert main(["check", f"{scratch}/ids.txt"]) == 0
assert main(["pack", f"{scratch}/ids.txt", f"{scratch}/p"]) == 0
assert open_source(f"{scratch}/p").targets == [999999999, 7]
assert open_source([(b"", 999999999)]).classes[999999999] == "999999999"
with pytest.raises(ValueError, match="tiles, past the limit of 2,097,152"):
    JigsawLoader(photos, batch_size=23, repeats=1024, puzzle=Puzzle.for_size(32, 16)).peek()
"""
    done = python(CAPPED + code, photos, tmp_path)
    assert done.stderr.count("nested more than 100 deep") == 2


@NEEDS_DALI
def test_many_repeats_of_a_large_grid_take_what_the_batch_needs(photos, tmp_path):
    code = """
options = {"puzzle": Puzzle.for_size(32, 16), "num_workers": 1, "device": "cpu"}
print(len(JigsawLoader(photos, batch_size=1, repeats=256, **options).peek()[0]))
"""
    assert python(CAPPED + code, photos, tmp_path).stdout == "256\n"
