"""Tests of the rule that matches class names."""

import pytest

from detector.class_names import match_class_names


@pytest.mark.parametrize(
    ("source_names", "target_names", "expected"),
    [
        (["Traffic light", "potted_plant", "bus"], ["pottedplant", "traffic-light"], [1, 0, -1]),
        (["Cafe\u0301 ", "STRASSE"], ["straße", "Café"], [1, 0]),
        (["b", "B"], ["B", "b"], [1, 0]),
        (["b", "B"], ["b"], [0, -1]),
        (["CAT"], ["cat", "Cat"], [-1]),
        (["CAT", "Cat"], ["cat"], [-1, -1]),
        (["A-", "-1", "1-2", "3_4"], ["A", "1", "12", "3 4"], [-1, -1, -1, 3]),
    ],
)
def test_equal_names_match_first_and_other_spellings_only_if_unambiguous(source_names, target_names, expected):
    assert match_class_names(source_names, target_names) == expected
