import json
from pathlib import Path

import pytest

from detector.errors import InputError
from detector.recipe import NAMED_RECIPES, RecipeError, build_recipe, load_recipe, parse_assignments, serialize_recipe
from detector.recipe.reference import render_recipe_reference


@pytest.mark.parametrize("name", NAMED_RECIPES)
def test_a_stored_recipe_reads_back_the_same(name, tmp_path):
    recipe = build_recipe(name, {"learning_rate": 1e-5})
    (tmp_path / "recipe.json").write_text(json.dumps(serialize_recipe(recipe)))
    assert load_recipe(str(tmp_path / "recipe.json")) == recipe


def test_typed_text_becomes_values():
    assignments = ["strides=32, 16", "epochs=auto", " power = 1.5", "ema=true", "device=CPU"]
    recipe = build_recipe("thesis", parse_assignments(assignments))
    assert (recipe.strides, recipe.epochs, recipe.power, recipe.ema, recipe.device) == (
        (16, 32),
        None,
        1.5,
        True,
        "cpu",
    )


@pytest.mark.parametrize(("value", "expected"), [("auto", None), ("true", True), ("False", False), (False, False)])
def test_horizontal_flip_is_auto_true_or_false(value, expected):
    assert build_recipe(values={"horizontal_flip": value}).horizontal_flip is expected


def test_minutes_replace_a_named_recipes_epochs_but_not_the_users():
    assert build_recipe("thesis", {"minutes": "2"}).epochs is None
    assert build_recipe("thesis", {"minutes": "auto"}).epochs == 5
    assert build_recipe("thesis", {"minutes": 2, "epochs": 3}).epochs == 3


@pytest.mark.parametrize(
    ("name", "values", "key", "expected_message"),
    [
        ("default", {"predictor": 3}, "predictor", "did you mean predictors"),
        ("default", {"predictors": 0}, "predictors", "greater than or equal to 1"),
        ("default", {"epochs": True}, "epochs", "true or false"),
        ("default", {"minutes": "nan"}, "minutes", "finite"),
        ("default", {"image_size": 300}, "image_size", "multiple of 32"),
        ("default", {"strides": "12"}, "strides", "8, 16 or 32"),
        ("default", {"anchors": "kmeans"}, "anchors", "IMM uses no anchors"),
        ("default", {"matcher": "argmax", "anchors": "faster-rcnn"}, "predictors", "must be 9"),
        ("faster-rcnn", {"matcher": "imm"}, "matcher", "must be argmax"),
        ("thesis", {"negatives": "all"}, "negatives", "swamp"),
        ("thesis", {"edge_passes": 3}, "edge_passes", "no effect with head=independent"),
        ("default", {"teach_drawn": True}, "teach_drawn", "no effect with head=gated"),
        ("default", {"matcher": "hungarian"}, "matcher", "imm, argmax"),
        ("default", {"strides": []}, "strides", "cannot be empty"),
        ("default", {"seed": "x"}, "seed", "must be a whole number"),
        ("theses", {}, "recipe", "not one of default"),
    ],
)
def test_a_bad_recipe_is_rejected_with_the_key_and_the_reason(name, values, key, expected_message):
    with pytest.raises(RecipeError) as raised:
        build_recipe(name, values)
    assert expected_message in raised.value.problems[key]


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf{\r\n\t"recipe": "thesis",\r\n\t"inflation": 3\r\n}',
        b"# mine\nrecipe: thesis\ninflation: '3'\n",
        "recipe: thesis\r\ninflation: 3".encode("utf-16"),
        b'{"recipe": "thesis", "inflation": "3", "strides": ["32"]}',
    ],
)
def test_recipe_files_as_editors_save_them(content, tmp_path):
    (tmp_path / "custom.yaml").write_bytes(content)
    assert load_recipe(str(tmp_path / "custom.yaml")) == build_recipe("thesis", {"inflation": 3})


@pytest.mark.parametrize(
    "content", [b"[1, 2]", b"{", b"\xff\x00\x01", b"version: 99", b"epochs: many", "seed:\xa03".encode()]
)
def test_a_bad_recipe_file_is_named(content, tmp_path):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.yaml"):
        load_recipe(str(tmp_path / "bad.yaml"))


def test_a_recipe_file_cannot_name_a_custom_matcher_unless_the_admin_allows_it(tmp_path, monkeypatch):
    file = tmp_path / "custom.yaml"
    file.write_text("matcher: lab.rules:Mine")
    with pytest.raises(InputError, match="IMMLAB_MATCHERS"):
        load_recipe(str(file))
    assert load_recipe(str(file), {"matcher": "lab.rules:Mine"}).matcher == "lab.rules:Mine"
    monkeypatch.setenv("IMMLAB_MATCHERS", "lab.rules:Other, lab.rules:Mine")
    assert load_recipe(str(file)).matcher == "lab.rules:Mine"


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8") == render_recipe_reference()
