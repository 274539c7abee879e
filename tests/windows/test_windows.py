"""Windows Python, under Wine, gives Linux's bits. `make test-windows` runs this."""

import json
import subprocess
from pathlib import Path

from ..support import encode, picture, python, write_photos, write_tar

HERE = Path(__file__).parent


def test_each_kind_of_source_and_a_resumed_run_give_linuxs_bits(tmp_path):
    # Names that sort differently with backslashes or without case, and clutter.
    folders = "cat", "cat/1", "cat0", "cat0/1", "Dog", "Dog/1", "café", "café/1", "__MACOSX/cat"
    for at, folder in enumerate(folders):
        write_photos(tmp_path / "photos" / folder, 2, 2 * at)
    picture(99).save(tmp_path / "photos" / "cat" / "UPPER.JPG")
    lines = "path,label", "photos\\café\\012.jpg,café", "photos/cat/000.jpg,cat"
    (tmp_path / "list.csv").write_text("\r\n".join(lines), "cp1252")
    for folder, suffix in (("tars", "tar"), ("compressed", "tar.gz")):
        (tmp_path / folder).mkdir()
        for shard in range(3):
            members = {f"{n % 2}/{n}.jpg": encode(picture(10 * shard + n)) for n in range(4)}
            write_tar(tmp_path / folder / f"{shard}.{suffix}", members)

    python(HERE / "results.py", cwd=tmp_path)
    command = [HERE / "wine.sh", f"Z:{HERE / 'results.py'}"]
    # Through pipes, since Wine's Python cannot start on pytest's capturing files.
    done = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True, timeout=1800)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    linux, windows = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("linux", "win32"))
    for results in (linux, windows):  # its names keep their backslashes there, as stored states do
        del results["a Windows-1252 list"]["data"]["names"]
    assert windows == linux
    assert windows["a stopped and resumed run"]["is_exact"]
