"""The manual's code runs, its commands parse, and its links lead somewhere."""

import re
import runpy
import shlex

import pytest

from dali_jigsaw.cli import main
from dali_jigsaw.cli.main import make_parser

from .support import NEEDS_DALI, ROOT, TINY, write_photos

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    write_photos(tmp_path / "photos" / "cat", 11)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@NEEDS_DALI
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_code_samples_run(workplace, page):
    if "run/trunk.pt" in page.read_text():
        assert (
            main(
                ["train", "photos", "--out", "run", "--steps", "1", "--backbone", "resnet18", *TINY]
            )
            == 0
        )
        assert main(["export", "run"]) == 0
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {"__name__": "__main__"})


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


def test_the_imagefolder_example(workplace, capsys):
    runpy.run_path(str(ROOT / "examples" / "imagefolder_script.py"))["main"]("photos")
    assert re.fullmatch(r"epoch 0: loss \d\.\d+\nepoch 1: loss \d\.\d+\n", capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore")
def test_under_lightning_each_epoch_is_whole_and_fresh(workplace, make_loader):
    lightning = pytest.importorskip("lightning")
    trained, validated = [], []

    class Watch(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, *_):
            trained.append(batch[1].tolist())

        def on_validation_batch_start(self, trainer, module, batch, *_):
            validated.extend([] if trainer.sanity_checking else [batch[1].tolist()])

    runpy.run_path(str(ROOT / "examples" / "with_lightning.py"))["main"](
        "photos", "photos", (Watch(),)
    )
    reference = make_loader("photos", batch_size=8)
    first, second = ([batch[1].tolist() for batch in reference] for _ in range(2))
    assert (trained, validated) == (first + second, first + first)
