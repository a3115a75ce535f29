"""The example in the manual."""

import re
import sys
from pathlib import Path

import pytest

from detector import Detector
from detector.errors import InputError
from tests.training.conftest import read_events

MANUAL = Path(__file__).parents[2] / "docs/matchers.md"


def test_it_trains_and_its_model_detects_without_it(train_toy, shapes, tmp_path, monkeypatch):
    (tmp_path / "lab.py").write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    run = train_toy(values={"matcher": "lab:Nearest", "epochs": 10})
    first, *_, last = read_events(run, "step")
    assert last["losses"]["answer"] < first["losses"]["answer"]

    del sys.modules["lab"]
    assert len(Detector.load(run, runtime="pytorch").detect(next(shapes.rglob("*.jpg")), min_score=0))
    assert "lab" not in sys.modules


@pytest.mark.parametrize(("name", "words"), [("nowhere:Rule", "PYTHONPATH"), ("json:JSONDecoder", "not a subclass")])
def test_what_is_not_a_matcher_is_named(train_toy, name, words):
    with pytest.raises(InputError, match=words):
        train_toy(values={"matcher": name})
