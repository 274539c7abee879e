"""The manual's code runs, its commands parse, and its links lead somewhere."""

import argparse
import functools
import re
import shlex
import zlib

import pytest
import torch

from dali_jigsaw import JigsawLoader, Puzzle, View
from dali_jigsaw.cli import main
from dali_jigsaw.cli.config import read_config
from dali_jigsaw.cli.main import make_parser
from dali_jigsaw.permutations.table import Permutations
from dali_jigsaw.training.settings import Settings

from .support import NEEDS_DALI, ROOT, TINY, write_photos

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@NEEDS_DALI
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
@pytest.mark.heavy
def test_code_samples_run(workplace, page):
    if "run/trunk.pt" in page.read_text():
        assert (
            main(
                ["train", "photos", "--out", "run", "--steps", "1", "--backbone", "resnet18", *TINY]
            )
            == 0
        )
        assert main(["export", "run"]) == 0
    for folder in ("train/rose", "train/tulip", "val/rose", "val/tulip"):
        write_photos(workplace / "flowers" / folder, 4)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {"__name__": "__main__"})


@NEEDS_DALI
@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*the data has no classes")
def test_each_recipe_gives_one_batch_on_both_backends(photos):
    names = {}
    for block in blocks(ROOT / "docs" / "recipes.md", "python"):
        exec(block, names)
    recipes = [x for x in names.values() if isinstance(x, dict) and x.keys() & {"puzzle", "views"}]
    assert len(recipes) == 10
    for recipe in recipes:
        options = {**recipe, "num_workers": 0, "device": "cpu"}
        found = [JigsawLoader(photos, 3, backend=b, **options).peek() for b in ("dali", "torch")]
        torch.testing.assert_close(*found, rtol=0, atol=0)


@NEEDS_DALI
@pytest.mark.slow
def test_the_guides_study_has_the_same_batches_on_both_backends(real_data, monkeypatch):
    (study,) = (text for text in blocks(ROOT / "docs" / "guide.md", "python") if "split(" in text)
    monkeypatch.chdir(real_data)
    checksums = {"dali": [], "torch": []}
    for backend, noted in checksums.items():

        class Noting(JigsawLoader):
            def __iter__(self, noted=noted):
                for batch in super().__iter__():
                    noted.append([zlib.crc32(item.numpy().tobytes()) for item in batch])
                    yield batch

        chosen = functools.partial(Noting, backend=backend, device="cpu")
        monkeypatch.setattr("dali_jigsaw.JigsawLoader", chosen)
        exec(study, {})
    # 240 images to pretrain on, 5 to fine-tune on, 60 held out and 150 from elsewhere.
    assert checksums["dali"] == checksums["torch"] and len(checksums["dali"]) == 8 + 1 + 2 + 5


def test_the_guides_diff_gives_three_items_with_75_pixel_tiles(workplace):
    (diff,) = blocks(ROOT / "docs" / "guide.md", "diff")
    added = [line[1:] for line in diff.splitlines() if line[0] == "+" and "parser" not in line]
    Permutations.generate(10).save("permutations_1000.npy")
    script = {"args": argparse.Namespace(data="photos", batch_size=2, loader="torch")}
    exec("\n".join(added[:-1]), script)  # the last line is inside the loop
    with script["loader"] as loader:
        tiles, labels, _ = loader.peek()
    assert tiles.shape == (2, 9, 3, 75, 75) and labels.max() < 10


def test_the_sample_config_is_taken(tmp_path):
    (text,) = blocks(ROOT / "docs" / "training.md", "toml")
    (tmp_path / "a.toml").write_text(text)
    assert Settings.resolve(read_config(tmp_path / "a.toml")).puzzle.scale == (0.6, 1)


def test_every_field_of_a_puzzle_and_a_view_is_described():
    page = (ROOT / "docs" / "puzzles.md").read_text()
    assert all(re.search(f"[`(]{name}[`=)]", page) for name in vars(Puzzle()) | vars(View(1)))


def test_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        found[1] for line in lines if (found := re.search(r"(?:^dali-|-m dali_)jigsaw (.*)", line))
    ]
    used = {
        make_parser().parse_args(shlex.split(words, comments=True)).command for words in commands
    }
    assert len(used) >= 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"(?:\]\(|src=\")(?!https)([^)#\"]*)#?([^)\"]*)", page.read_text())
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
