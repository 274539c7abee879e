import io

import pytest

from dali_jigsaw.sources.shards.tar import find_samples

from ..support import write_tar
from ..support.properties import QUICK, given, st


@pytest.fixture(scope="module")
def small_tar(tmp_path_factory):
    members = {
        f"{'long/' * 30 * (n % 2)}{n}.jpg": bytes([65 + n]) * (300 * n + 1) for n in range(5)
    }
    return members, write_tar(tmp_path_factory.mktemp("tar") / "a.tar", members).read_bytes()


@QUICK
@given(at=st.integers(0, 10_000), junk=st.binary(min_size=1, max_size=40), cut=st.booleans())
def test_damage_to_a_tar_never_loses_a_sample_silently(small_tar, at, junk, cut):
    members, whole = small_tar
    damaged = whole[:at] if cut else whole[:at] + junk + whole[at + len(junk) :]
    samples, damage, _ = find_samples(io.BytesIO(damaged))
    offsets = {whole.index(content + b"\0", 512) for content in members.values()}
    assert {sample.offset for sample in samples} <= offsets
    assert damage or len(samples) == 5
    assert cut or len(samples) >= 3
