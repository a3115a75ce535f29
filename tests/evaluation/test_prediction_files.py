import json
import shutil

import pytest

from detector.errors import InputError
from tests.evaluation.cases import CLASSES, make_coco_files
from webapp.cli import app

CAT = (100, 100, 300, 400)
DOG = (500, 20, 540, 50)
TRUTH = [[("cat", CAT), ("dog", DOG)]] * 12
DETECTED = [
    [("cat", (100, 100, 300, 393 - 9 * index), 0.9 - index / 50), ("dog", DOG if index % 3 else CAT, 0.5)]
    for index in range(12)
]


def format_yolo_row(name, box, score, classes=CLASSES):
    x1, y1, x2, y2 = (value / 1000 for value in box)
    return f"{classes.index(name)} {(x1 + x2) / 2:.4f} {(y1 + y2) / 2:.4f} {x2 - x1:.4f} {y2 - y1:.4f} {score}"


def format_kitti_row(name, box, score):
    return f"{name.title()} -1 -1 -10 {' '.join(map(str, box))} -1 -1 -1 -1000 -1000 -1000 -10 {score}"


def build_text_files(format_row, directory="labels"):
    return {
        f"{directory}/p{index}.txt": "\n".join(format_row(*row) for row in rows) for index, rows in enumerate(DETECTED)
    }


def build_table(header, format_row):
    lines = [format_row(index, *row) for index, rows in enumerate(DETECTED) for row in rows]
    return {"predictions.csv": "\n".join([header, *lines])}


def format_reordered_row(*row):
    return format_yolo_row(*row, classes=["dog", "cat"])


FORMATS = {
    "yolo": build_text_files(format_yolo_row),
    "yolo with track ids": build_text_files(lambda *row: f"{format_yolo_row(*row)} 7"),
    "yolo with its own classes": build_text_files(format_reordered_row) | {"data.yaml": "names: [dog, cat]"},
    "kitti beside its ground truth": build_text_files(format_kitti_row, "results/data")
    | build_text_files(lambda name, box, _: format_kitti_row(name, box, ""), "label_2"),
    "csv from pandas": build_table(
        "xmin,ymin,xmax,ymax,confidence,class,name,image",
        lambda index, name, box, score: f"{','.join(map(str, box))},{score},15,{name},C:\\photos\\p{index}.jpg",
    ),
    "csv in fractions": build_table(
        "image;label;x1;y1;x2;y2;score",
        lambda index, name, box, score: f"p{index};{name};{';'.join(str(x / 1000) for x in box)};{100 * score}%",
    ),
}


@pytest.fixture
def run_command(capsys, tmp_path):
    """Return a function that runs a command on a COCO dataset, for which `results.json` holds DETECTED."""
    for name, content in zip(("labels.json", "results.json"), make_coco_files(TRUTH, DETECTED), strict=True):
        (tmp_path / name).write_text(json.dumps(content))

    def run(command, *arguments):
        app([command, str(tmp_path / "labels.json"), *map(str, arguments)], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def write_files(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / "predictions" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "predictions" / name).write_text(text)
        return tmp_path / "predictions" / (next(iter(files)) if len(files) == 1 else "")

    return write


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_scores_as_the_same_coco_results_do(run_command, write_files, tmp_path, name):
    expected = run_command("evaluate", "--detections", tmp_path / "results.json", "--json")
    report = run_command("evaluate", "--detections", write_files(FORMATS[name]), "--json")
    assert 0.2 < expected["ap"] < 0.9
    assert report["per_class"] == pytest.approx(expected["per_class"])


def test_compare_takes_an_archive_and_reports_b_minus_a(run_command, write_files, tmp_path):
    directory = write_files(
        {name: text.replace("Dog", "Fox") for name, text in build_text_files(format_kitti_row).items()}
    )
    archive = shutil.make_archive(tmp_path / "kitti", "zip", directory)
    dog_ap = run_command("evaluate", "--detections", tmp_path / "results.json", "--json")["per_class"]["dog"]
    comparison = run_command("compare", tmp_path / "results.json", archive, "--json")
    assert comparison["per_class"] == pytest.approx({"cat": 0, "dog": -dog_ap, "bird": None})
    assert comparison["interval"][0] < comparison["ap_difference"] < comparison["interval"][1] < 0
    assert (comparison["gained"], comparison["lost"]) == (0, 8)
    output = run_command("compare", tmp_path / "results.json", archive)
    assert output.startswith("A leads B by")
    assert "B: The dataset lacks these classes" in output


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"p0.txt": "0 0.5 0.5 0.1 0.1"}, "p0.txt: line 1: .* save_conf=True"),
        ({"p0.txt": "0 0.5 0.5 0.1 0.1 0.9\n9 0.5 0.5 0.1 0.1 0.9"}, "line 2: class 9 is not among the 3"),
        ({"p0.txt": format_kitti_row("cat", CAT, "")}, "line 1: has no score"),
        ({"p0.txt": format_kitti_row("fox", CAT, 0.5)}, "share no name"),
        ({"other.txt": "0 0.5 0.5 0.1 0.1 0.9"}, "the image 'other' is not in the dataset"),
        ({"a.csv": "image,class,x1,y1,x2,y2\np0,cat,1,1,5,5"}, "a.csv: .* a score"),
        ({"a.csv": "image,class,x1,y1,x2,y2,score\np0,cat,9,1,5,5,0.5"}, "line 2: the box"),
        (build_text_files(format_reordered_row), "not in the dataset's order"),
        (build_text_files(format_yolo_row, "a") | build_text_files(format_yolo_row, "b"), "for the same image"),
        ({"a.png": "", "b.png": ""}, "holds neither"),
    ],
)
def test_invalid_predictions_are_rejected_with_the_file_and_the_cause(run_command, write_files, files, cause):
    with pytest.raises(InputError, match=f"predictions.*{cause}"):
        run_command("evaluate", "--detections", write_files(files))


def test_a_model_compared_with_its_saved_detections_has_the_same_ap(
    capsys, synthetic_directory, tiny_run_directory, tmp_path
):
    data, model, results = map(str, (synthetic_directory, tiny_run_directory, tmp_path / "saved.json"))
    app(["evaluate", data, "--model", model, "--save-detections", results, "--json"], standalone_mode=False)
    expected_ap = json.loads(capsys.readouterr().out)["ap"]
    app(["compare", data, results, model, "--json"], standalone_mode=False)
    comparison = json.loads(capsys.readouterr().out)
    assert comparison["ap"] == pytest.approx([expected_ap, expected_ap], abs=1e-4)
    assert (comparison["split"], comparison["leader"]) == ("val", None)
