import json
import shutil

import pytest
from PIL import Image

from detector.data.dataset import ignore_progress
from detector.data.synthetic import generate_dataset
from detector.errors import InputError
from detector.evaluation import evaluator
from detector.evaluation import results as results_module
from detector.recipe import build_recipe
from detector.training.run import train
from tests.evaluation.cases import get_pycocotools_metrics, make_coco_files, make_dataset, run_pycocotools
from tests.fixtures.data import TINY
from webapp.cli import app

A = (10, 10, 110, 110)
B = (200, 0, 230, 30)
TRUTH = [[("cat", A), ("dog", B)], [("dog", A)], []]
DETECTED = [[("cat", A, 0.9), ("dog", (200, 0, 230, 25), 0.5)], [("dog", B, 0.7), ("dog", A, 0.5)], [("cat", A, 0.9)]]


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        app(["evaluate", *map(str, arguments)], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def files(tmp_path):
    def write(labels, results, name="instances.json"):
        for file, content in ((name, labels), ("found.json", results)):
            (tmp_path / file).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name, "--detections", tmp_path / "found.json"

    return write


def test_the_published_coco_example_is_reproduced_without_images(evaluate, real_data):
    directory = real_data / "reference/cocoapi"
    labels = directory / "instances_val2014_100.json"
    results = directory / "instances_val2014_fakebbox100_results.json"
    report = evaluate(labels, "--detections", results, "--json")
    expected = get_pycocotools_metrics(run_pycocotools(json.loads(labels.read_text()), json.loads(results.read_text())))
    assert (round(report["ap"], 3), round(report["ap50"], 3), report["images"]) == (0.505, 0.697, 100)
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def update_all(entries, **changes):
    for entry in entries:
        entry.update({key: change(entry[key]) for key, change in changes.items()})


def renumber_from_zero(labels, results):
    update_all([*labels["images"], *labels["categories"], *labels["annotations"]], id=lambda n: n - 1)
    update_all([*labels["annotations"], *results], image_id=lambda n: n - 1, category_id=lambda n: n - 1)


SAME_RESULT = {
    "ids from 0": renumber_from_zero,
    "one annotation id": lambda labels, _: update_all(labels["annotations"], id=lambda _: 7),
    "no area or iscrowd": lambda labels, _: [(row.pop("area"), row.pop("iscrowd")) for row in labels["annotations"]],
    "images out of order": lambda labels, _: labels["images"].reverse(),
    "results out of order": lambda _, results: results.reverse(),
    "ids as text": lambda _, results: update_all(results, image_id=str, category_id=str, score=str),
    "ids as floats": lambda _, results: update_all(results, image_id=float, category_id=float),
    "file stems": lambda _, results: update_all(results, image_id=lambda n: f"p{n - 1}"),
    "class names": lambda _, results: update_all(results, category_id=lambda n: ["cat", "dog"][n - 1]),
}


@pytest.mark.parametrize("change", SAME_RESULT.values(), ids=SAME_RESULT)
def test_files_that_say_the_same_thing_get_the_same_score(evaluate, files, change):
    labels, results = make_coco_files(TRUTH, DETECTED)
    expected = get_pycocotools_metrics(run_pycocotools(labels, results))
    change(labels, results)
    report = evaluate(*files(labels, results), "--json")
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("wrap", ["\ufeff{}\r\n", '{{"annotations": {}}}'])
def test_results_may_have_a_byte_order_mark_or_sit_in_an_annotation_file(evaluate, files, wrap):
    labels, results = make_coco_files(TRUTH, DETECTED)
    report = evaluate(*files(labels, wrap.format(json.dumps(results))), "--json")
    assert report["ap"] == pytest.approx(run_pycocotools(labels, results).stats[0])


def test_an_empty_results_file_scores_zero_and_the_table_says_what_has_no_score(evaluate, files):
    labels, _ = make_coco_files(TRUTH, DETECTED)
    labels["categories"][0]["name"] = "[bold]cat"
    rows = [line.split() for line in evaluate(*files(labels, [])).splitlines()]
    assert ["[bold]cat", "1", "0.000", "0.000", "0.000", "n/a", "n/a", "0.000", "0.000", "0.000"] in rows


VALID_RESULT = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([VALID_RESULT, VALID_RESULT | {"image_id": 99}], "result 2 has image_id 99"),
        ([VALID_RESULT | {"category_id": 0}], "result 1 has category_id 0"),
        ([VALID_RESULT | {"bbox": [5, 5, -1, 2]}], "width, height"),
        ([VALID_RESULT | {"bbox": [1, 2, 3]}], r"\$\[0\].bbox"),
        ([VALID_RESULT | {"score": "nan"}], "finite"),
        ([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}], "`score`"),
        ('[{"image_id": 1', "truncated"),
        ("", "not COCO results"),
    ],
)
def test_bad_results_are_rejected_with_the_file_and_the_cause(evaluate, files, results, cause):
    with pytest.raises(InputError, match=f"found.json: .*{cause}"):
        evaluate(*files(make_coco_files(TRUTH, DETECTED)[0], results))


@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], r"corners, \[x1, y1, x2, y2\], in pixels"),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], r"\[centre x, centre y, width, height\] in pixels"),
        (lambda *box: [value / 1000 for value in box], r"\[x, y, width, height\] as fractions"),
    ],
)
def test_results_in_another_box_format_are_rejected_with_that_format(evaluate, files, convert, name):
    boxes = [(50, 40, 80, 70), (600, 300, 900, 600)]
    labels, results = make_coco_files([[("cat", box)] for box in boxes], [[("cat", box, 0.9)] for box in boxes])
    update_all(results, bbox=lambda box: convert(*box))
    with pytest.raises(InputError, match=f"found.json: the boxes look like {name}"):
        evaluate(*files(labels, results))


def test_results_for_unlabelled_images_are_ignored(tmp_path):
    dataset = make_dataset(*TRUTH)
    dataset.splits[:] = [0, 1, 0]
    dataset.labelled[2] = False
    (tmp_path / "results.json").write_text(json.dumps([VALID_RESULT, VALID_RESULT | {"image_id": 3}]))
    evalset, split = results_module.read_results(tmp_path / "results.json", dataset, None, "set", "id")
    assert (split, evalset.images.tolist(), len(evalset.detections)) == ("train", [0], 1)


def test_a_results_file_past_the_limit_is_rejected_unread(evaluate, files):
    arguments = files(make_coco_files(TRUTH, DETECTED)[0], [])
    with arguments[-1].open("wb") as file:
        file.truncate(results_module.MAX_RESULTS_BYTES + 1)
    with pytest.raises(InputError, match="at most 2 GB"):
        evaluate(*arguments)


def test_the_results_choose_their_split_unless_one_is_named(evaluate, tmp_path):
    labels, results = make_coco_files(TRUTH, DETECTED)
    (tmp_path / "set").mkdir()
    for split, kept in (("train", {1}), ("val", {2, 3})):
        images = [image for image in labels["images"] if image["id"] in kept]
        annotations = [row for row in labels["annotations"] if row["image_id"] in kept]
        (tmp_path / f"set/{split}.json").write_text(json.dumps(labels | {"images": images, "annotations": annotations}))

    def evaluate_rows(rows, *options):
        (tmp_path / "found.json").write_text(json.dumps(rows))
        report = evaluate(tmp_path / "set", "--detections", tmp_path / "found.json", "--json", *options)
        return report["split"], report["images"], report["detections"]

    assert [evaluate_rows(results[:2]), evaluate_rows(results[2:]), evaluate_rows(results)] == [
        ("train", 1, 2),
        ("val", 2, 3),
        ("all", 3, 5),
    ]
    assert evaluate_rows(results, "--split", "val") == ("val", 2, 3)
    with pytest.raises(InputError, match="no result is for an image of the val split"):
        evaluate_rows(results[:2], "--split", "val")
    with pytest.raises(InputError, match="the test split has no images"):
        evaluate_rows(results, "--split", "test")


@pytest.fixture
def numbered(tmp_path):
    """YOLO labels for 1.jpg to 12.jpg, which sort otherwise than they count, and the right result for each stem."""
    for directory in ("images", "labels"):
        (tmp_path / "set" / directory / "val").mkdir(parents=True)
    (tmp_path / "set/data.yaml").write_text("val: images/val\nnames: [cat]\n")
    for stem in range(1, 13):
        Image.new("RGB", (100, 100), (20 * stem, 0, 0)).save(tmp_path / f"set/images/val/{stem}.jpg")
        (tmp_path / f"set/labels/val/{stem}.txt").write_text(f"0 {(7 * stem + 3) / 100} 0.4 0.06 0.4")
    return [{"image_id": n, "category_id": 1, "bbox": [7 * n, 20, 6, 40], "score": 0.9} for n in range(1, 13)]


def test_an_image_id_that_is_both_a_stem_and_our_own_count_is_never_guessed(evaluate, numbered, tmp_path):
    def compute_ap(results, *options):
        (tmp_path / "found.json").write_text(json.dumps(results))
        return evaluate(tmp_path / "set", "--detections", tmp_path / "found.json", "--json", *options)["ap"]

    assert compute_ap([row | {"file_name": f"{row['image_id']}.jpg"} for row in numbered]) == 1
    with pytest.raises(InputError, match="--image-ids name or --image-ids id"):
        compute_ap(numbered)
    assert compute_ap(numbered, "--image-ids", "name", "--save-detections", tmp_path / "saved.json") == 1
    assert compute_ap(json.loads((tmp_path / "saved.json").read_text())) == 1
    for file in list((tmp_path / "set").rglob("val/*.*")):
        file.rename(file.with_stem(f"{int(file.stem) + 500:06}"))
    assert compute_ap([row | {"image_id": row["image_id"] + 500} for row in numbered]) == 1


def test_a_category_that_is_both_a_name_and_an_id_is_never_guessed(evaluate, files):
    labels, results = make_coco_files(TRUTH, DETECTED)
    update_all(labels["categories"], name={"cat": "2", "dog": "1", "bird": "3"}.get)
    assert evaluate(*files(labels, results), "--json")["ap"] == pytest.approx(run_pycocotools(labels, results).stats[0])
    update_all(results, category_id=str)
    with pytest.raises(InputError, match="a class's name or its id"):
        evaluate(*files(labels, results))


def test_a_model_scores_what_its_training_reported(evaluate, synthetic_directory, tiny_run_directory):
    report = evaluate(synthetic_directory, "--model", tiny_run_directory, "--json")
    summary = json.loads((tiny_run_directory / "summary.json").read_text())
    assert report["split"] == "val"
    assert report["ap50"] > 0
    assert (report["ap"], report["ap50"]) == pytest.approx((summary["ap"], summary["ap50"]), abs=0.02)


def test_a_model_is_scored_by_class_name_on_a_dataset_with_other_classes(
    evaluate, synthetic_directory, tiny_run_directory, tmp_path
):
    before = evaluate(synthetic_directory, "--model", tiny_run_directory, "--json")["per_class"]
    first, second, third = before

    def evaluate_renamed(names):
        directory = shutil.copytree(synthetic_directory, tmp_path / "other", dirs_exist_ok=True)
        for file in directory.rglob("*.json"):
            labels = json.loads(file.read_text())
            update_all(labels["categories"], name=names.get, id=lambda n: 50 - n)
            update_all(labels["annotations"], category_id=lambda n: 50 - n)
            labels["categories"].reverse()
            file.write_text(json.dumps(labels))
        return evaluate(directory, "--model", tiny_run_directory, "--json")

    report = evaluate_renamed({first: first.upper(), second: second, third: "zebra"})
    assert report["per_class"] == {first.upper(): before[first], second: before[second], "zebra": 0}
    assert (report["only_in_model"], report["only_in_dataset"]) == ([third], ["zebra"])
    with pytest.raises(InputError, match="share no name"):
        evaluate_renamed({first: "a", second: "b", third: "c"})


def test_exactly_one_source_of_detections_is_needed(evaluate, tmp_path):
    for options in ([], ["--model", tmp_path, "--detections", tmp_path]):
        with pytest.raises(InputError, match="either --model"):
            evaluate(tmp_path, *options)


@pytest.mark.slow
def test_a_model_is_not_scored_on_images_that_it_learned_from_whatever_was_edited(evaluate, tmp_path, monkeypatch):
    data = generate_dataset(tmp_path / "val", images=20)
    run = tmp_path / "run"
    assert train(data, build_recipe("default", TINY | {"epochs": 1}), run)["validation_images"] == 2
    with monkeypatch.context() as patch:  # a model of 0.2.0 knows only the fingerprint of its labels
        patch.setattr(evaluator, "read_train_signatures", lambda _: None)
        assert len(evaluator.load_dataset_for_model(data, run, ignore_progress).indices("val")) == 2

    file = next(data.rglob("*.json"))
    labels = json.loads(file.read_text())
    labels["annotations"][0]["bbox"][2] -= 1
    file.write_text(json.dumps(labels))
    report = evaluate(data, "--model", run, "--json")
    assert (report["images"], report["learned"]) == (2, {"left_out": 18, "scored": 0})
    assert "The model learned from 18 of these 20 images" in evaluate(data, "--model", run, "--keep-learned")
