import glob

import pytest

from dali_jigsaw.sources.patterns import expand_glob

FILES = "a.jpg .b.jpg x/c.jpg x/y/d.jpg x/y/e.png x/.z/f.jpg w/c.jpg"


@pytest.mark.parametrize(
    "pattern",
    [
        "*.jpg",
        ".*.jpg",
        "*/*.jpg",
        "*/c.jpg",
        "**/*.jpg",
        "**",
        "x/**",
        "x/**/d.jpg",
        "[wx]/?.jpg",
        "x/.z/*",
        "no/*.jpg",
        "a.jpg/*",
        "link/y/*",
    ],
)
def test_a_pattern_matches_the_files_that_glob_does(tmp_path, pattern):
    for name in FILES.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("x")
    found, expected = (
        expand_glob(f"{tmp_path}/{pattern}", []),
        glob.glob(f"{tmp_path}/{pattern}", recursive=True),
    )
    assert found == sorted(path for path in expected if not path.endswith("/"))
