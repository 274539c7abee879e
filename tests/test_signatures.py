"""What an editor and a type checker see is what the options declare."""

import dataclasses
import inspect
import typing

import pytest

from dali_jigsaw import JigsawLoader, open_source
from dali_jigsaw.loader.options import LoaderOptions
from dali_jigsaw.sources.options import SourceOptions
from dali_jigsaw.training.keywords import TrainKeywords
from dali_jigsaw.training.settings import FLAGS

from .support import ROOT


def literals(hint):
    if typing.get_origin(hint) is typing.Literal:
        return set(typing.get_args(hint))
    return {value for part in typing.get_args(hint) for value in literals(part)}


def assert_same_choices(hints, fields):
    for name, field in fields.items():
        flag = field.metadata.get("flag")
        if flag and flag.choices:
            assert literals(hints[name]) == set(flag.choices), name


def test_the_loaders_signature_has_its_options_with_their_defaults_and_choices():
    written = dict(inspect.signature(JigsawLoader).parameters)
    del written["source"]
    declared = inspect.signature(LoaderOptions).parameters
    assert {n: p.default for n, p in written.items()} == {n: p.default for n, p in declared.items()}
    fields = {field.name: field for field in dataclasses.fields(LoaderOptions)}
    assert_same_choices(typing.get_type_hints(JigsawLoader.__init__), fields)


def test_open_source_has_the_source_options():
    declared = {field.name for field in dataclasses.fields(SourceOptions)} - {"rules_of_0_2"}
    assert inspect.signature(open_source).parameters.keys() == {"source", *declared}


def test_train_has_the_keys_of_settings_json():
    hints = typing.get_type_hints(TrainKeywords)
    assert {"data", *hints} == {"format_version", "puzzle", *FLAGS}
    assert_same_choices(hints, FLAGS)


def test_a_typo_names_what_the_user_called(photos):
    with pytest.raises(TypeError, match=r"^open_source\(\).*'rooot'"):
        open_source(photos, rooot="a")
    with pytest.raises(TypeError, match=r"^JigsawLoader.*'bach_size'"):
        JigsawLoader(photos, batch_size=1, bach_size=1)


@pytest.mark.slow
def test_mypy_finds_typos(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    lines = [
        "from dali_jigsaw import JigsawLoader, jigsaw, open_source, train",
        "open_source('a', rooot='b')",
        "train('a', out='b', bach_size=1)",
        "JigsawLoader('a', batch_size=1, backend='daly')",
        "train(open_source('a', root='b'), out='b', batch_size=1, loader='dali')",
    ]
    (tmp_path / "script.py").write_text("\n".join(lines))
    monkeypatch.chdir(ROOT)
    errors = [x for x in api.run([str(tmp_path / "script.py")])[0].splitlines() if "error:" in x]
    assert [int(error.split(":")[1]) for error in errors] == [2, 3, 4]
