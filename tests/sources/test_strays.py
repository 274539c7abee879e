"""Masks, second copies and wrapper folders are noticed, and each error's advice works."""

import ast
import fnmatch
import io
import re
import shlex
import shutil

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

from dali_jigsaw import open_source
from dali_jigsaw.images.decoding import Decoding

from ..support import write_tar
from ..support.layouts import content_of, fill, names, run


def each(*patterns):
    return [p.format(k=kind, n=n) for p in patterns for kind in ("cyst", "lump") for n in range(2)]


LAYOUTS = {
    "BUSI": (
        each("{k}/{k} ({n}).png"),
        [*each("{k}/{k} ({n})_mask.png"), "cyst/cyst (1)_mask_1.png"],
    ),
    "DeepGlobe": (each("{k}/{n}_sat.jpg"), each("{k}/{n}_mask.png")),
    "ISIC": (each("{k}/ISIC_{n}.jpg"), each("{k}/ISIC_{n}_Segmentation.png")),
    "a prefix": (each("{k}/img_{n}.png"), each("{k}/mask_{n}.png")),
    "in a class with the word": (each("{k}_mask/{n}.png"), each("{k}_mask/{n}_mask.png")),
    "in each class": (each("{k}/images/{n}.png"), each("{k}/masks/{n}.png")),
    "two kinds": (each("{k}/rgb/{n}.png"), each("{k}/depth/{n}.png", "{k}/gt/{n}.png")),
    "an inner copy": (each("{k}/{n}.png"), each("set [1]/{k}/{n}.png")),
}


def as_tar(root, files):
    return write_tar(root.with_suffix(".tar"), {name: content_of(name) for name in sorted(files)})


def as_list(root, files):
    (root / "all.txt").write_text("\n".join(sorted(files)))
    return root / "all.txt"


FORMS = {
    "folder": lambda root, files: root,
    "pattern": lambda root, files: f"{root}/**/*.*g",
    "tar": as_tar,
    "list": as_list,
    "ImageFolder": lambda root, files: ImageFolder(root),
    "called ImageFolder": lambda root, files: ImageFolder(root, np.asarray),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("images", "strays"), LAYOUTS.values(), ids=LAYOUTS)
def test_strays_are_an_error_whose_pattern_leaves_just_them_out(tmp_path, form, images, strays):
    root = fill(tmp_path / "face_mask", *images, *strays)
    data = FORMS[form](root, images + strays)
    with pytest.raises(ValueError, match="Leave those out") as caught:
        len(open_source(data))
    pattern = ast.literal_eval(re.search(r"exclude=(.*?) \(--", str(caught.value))[1])
    source = open_source(data, exclude=pattern)
    assert sorted(re.sub(r".*face_mask(/|.tar:)", "", n) for n in names(source)) == sorted(images)
    if form in ("folder", "tar"):
        assert source.classes == sorted({name.split("/")[0] for name in images})
    assert len(open_source(data, split="all")) == len(images + strays)


def test_the_flags_in_the_error_work_as_pasted(tmp_path, capsys):
    images, strays = LAYOUTS["two kinds"]
    assert run("check", fill(tmp_path, *images, *strays)) == 1
    flags = shlex.split(re.search(r"\((--exclude.*?)\)\.", capsys.readouterr().err)[1])
    assert run("check", *flags, tmp_path) == 0
    assert "4 of 4 samples are readable; 2 classes" in capsys.readouterr().out


@pytest.mark.parametrize("patterns", [["*1*"], ["cyst/?/*", "*.jpg"], ["*/[ab]/0.*"]])
def test_exclude_is_fnmatch_on_the_path_under_the_folder(tmp_path, patterns):
    files = each("{k}/{n}.png", "{k}/a/{n}.png", "{k}/deep/b/{n}.jpg")
    kept = [f for f in files if not any(fnmatch.fnmatchcase(f, pattern) for pattern in patterns)]
    source = open_source(fill(tmp_path / "1", *files), exclude=patterns)
    assert sorted(names(source)) == sorted(f"{tmp_path}/1/{name}" for name in kept)


def test_exclude_says_when_it_matches_nothing_or_everything(tmp_path):
    fill(tmp_path, *each("{k}/{n}.png"))
    with pytest.warns(UserWarning, match="matches nothing"):
        open_source(tmp_path, exclude="*_msak*")
    for data in (tmp_path, f"{tmp_path}/*/*.png"):
        with pytest.raises(ValueError, match="narrow it"):
            open_source(data, exclude="*.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "files",
    [
        "with_mask/0.jpg with_mask/1.jpg without_mask/0.jpg without_mask/1.jpg",
        "mask/mask_0.jpg mask/mask_1.jpg face/face_0.jpg face_mask/0.jpg",
        "a/0_with_mask.jpg a/0_without_mask.jpg b/gas_mask.jpg",
        "0/1/a.jpg 0/2/a.jpg 1/3/a.jpg 2/4/a.jpg",
        "unlabelled/0.jpg unlabelled/1.jpg",
    ],
)
def test_ordinary_data_is_left_alone(tmp_path, files):
    source, reference = open_source(fill(tmp_path, *files.split())), ImageFolder(tmp_path)
    assert list(zip(names(source), source.targets, strict=True)) == reference.samples


def test_masks_are_noticed_in_a_large_list(tmp_path):
    fill(tmp_path, "0.png")
    lines = (f"{number}{end}.png" for number in range(30_000) for end in ("", "_gt"))
    (tmp_path / "list.txt").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=r'exclude="\*_gt\*"'):
        open_source(tmp_path / "list.txt")


@pytest.mark.parametrize("wrapper", ["images", "set/images"])
def test_a_wrapper_folder_pretrains_and_has_no_labels(tmp_path, make_loader, wrapper):
    fill(tmp_path, *each(wrapper + "/{k}/{n}.jpg"))
    assert len(make_loader(tmp_path).peek()[0]) == 4
    with pytest.raises(ValueError, match=f"give {tmp_path}/{wrapper} as the data"):
        make_loader(tmp_path, outputs=("tiles", "targets")).peek()
    assert open_source(tmp_path / wrapper).classes == ["cyst", "lump"]


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("sides", [("first", "second"), ("train", "val")])
def test_a_pack_that_has_lost_all_its_shards_is_missed(tmp_path, photos, make_loader, sides):
    assert run("pack", photos, tmp_path / sides[0], "--shard-size", 12) == 0
    shutil.copytree(tmp_path / sides[0], tmp_path / sides[1])
    for shard in (tmp_path / sides[0]).glob("*.tar"):
        shard.unlink()
    with pytest.raises(OSError, match=f"{sides[0]}/shard-000000.tar.*missing from the pack"):
        len(make_loader(open_source(tmp_path, split="all")))
    assert len(make_loader(open_source(tmp_path, split=sides[1])).dataset) == 23
    assert len(make_loader(open_source(tmp_path, exclude=sides[0])).dataset) == 23
    with pytest.raises(OSError, match="has lost all its shards"):
        open_source(tmp_path, split=sides[0])


def tiff_of(*images):
    tifffile = pytest.importorskip("tifffile")
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for pixels, options in images:
            writer.write(pixels, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_of_several_images_is_refused_but_not_its_thumbnails(dtype):
    levels = np.random.default_rng(0).integers(256, size=(41, 60, 3), dtype=np.uint8)
    main = levels.astype(dtype) * dtype(np.iinfo(dtype).max // 255), {}
    for other in (main[0][::-1], main[0][:30], main[0][:, :20]):
        with (
            pytest.raises(ValueError, match="holds 2 images"),
            Decoding().open(tiff_of(main, (other, {}))),
        ):
            pass
    tagged, untagged = (levels[:9, :9], {"subfiletype": 1}), (levels[::4, ::4], {})
    for images in ((main, tagged), (main, untagged), (tagged, main)):
        with Decoding().open(tiff_of(*images)) as image:
            assert np.array_equal(image, levels)
