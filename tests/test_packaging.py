import shutil
import subprocess
import sys
import zipfile

import pytest

from .support import NEEDS_DALI, ROOT, TINY, python

pytestmark = pytest.mark.heavy


@NEEDS_DALI
def test_the_wheel_is_whole_and_trains_on_the_native_operator(photos, tmp_path):
    source = tmp_path / "source"
    for name in ("dali_jigsaw", "plugins"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*build, "-w", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name.replace("dali_jigsaw/plugins", "plugins") for name in wheel.namelist()}
        wheel.extractall(tmp_path / "site")
    assert files <= shipped
    shutil.rmtree(source)

    code = "import dali_jigsaw.cli as cli; print(cli.__file__); raise SystemExit(cli.main())"
    words = ["train", photos, "--steps", 2, "--device", "cpu", "--tiler", "native", *TINY]
    output = python(code, *words, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site")).stdout
    assert output.startswith(str(tmp_path / "site"))
    assert "Backend dali, tiler native" in output
    assert (tmp_path / "runs" / "1" / "last.pt").exists()
