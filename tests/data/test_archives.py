import tarfile
import zipfile

import pytest

from detector.data import limits
from detector.data.dataset import Kind
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import (
    CAT,
    DOG,
    get_boxes_by_file,
    get_files_by_split,
    list_problem_messages,
    make_image,
    make_tar,
    make_voc,
    make_zip,
)

FILES = {"a.jpg": make_image(1), "a.xml": make_voc(CAT).encode()}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("set.ZIP", make_zip({f"deep/er/test run/{name}": data for name, data in FILES.items()})),
        ("windows.zip", make_zip({"set\\": b""} | {f"set\\{name}": data for name, data in FILES.items()})),
        ("mac.zip", make_zip(FILES | {"__MACOSX/._a.xml": b"\0", "._a.jpg": b"\0", ".DS_Store": b"\0"})),
        ("set.tar", make_tar({f"./{name}": data for name, data in FILES.items()}, "")),
        ("set.tar.xz", make_tar({f"/home/ann/{name}": data for name, data in FILES.items()}, "xz")),
        ("download", make_tar(FILES)),
        ("outer.zip", make_zip({"set.tgz": make_tar(FILES), "README.txt": b"Unpack me"})),
        ("halves.zip", make_zip({"images.zip": make_zip({"a.jpg": FILES["a.jpg"]}), "a.xml": FILES["a.xml"]})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_are_read_however_they_were_made(load, name, data):
    dataset = load({name: data}, name)
    assert (get_boxes_by_file(dataset), dataset.count_images_per_split()) == ({"a.jpg": [CAT]}, {"train": 1})
    assert {problem.kind for problem in dataset.problems} == {Kind.CLASS}


def test_a_directory_of_one_archive_for_each_split_keeps_the_splits(load):
    dataset = load(
        {"train.zip": make_zip(FILES), "val.zip": make_zip({"val/a.jpg": make_image(2), "val/a.xml": make_voc(DOG)})}
    )
    assert get_files_by_split(dataset) == {"train": ["train/a.jpg"], "val": ["val/a.jpg"]}


@pytest.mark.parametrize(("system", "encoding"), [(3, "utf-8"), (0, "cp437")], ids=["macOS", "Windows"])
def test_names_without_the_utf8_flag_are_read_as_their_system_writes_them(load, system, encoding):
    encoded_prefix = "é.".encode(encoding)
    stem = "X" * (len(encoded_prefix) - 1)
    members = [zipfile.ZipInfo(f"{stem}.{suffix}") for suffix in ("jpg", "xml")]
    for member in members:
        member.create_system = system
    data = make_zip(dict(zip(members, FILES.values(), strict=True)))
    for suffix in (b"jpg", b"xml"):
        data = data.replace(f"{stem}.".encode() + suffix, encoded_prefix + suffix)
    assert load({"set.zip": data}, "set.zip").files == ["é.jpg"]


@pytest.mark.parametrize("pack", [make_zip, make_tar])
@pytest.mark.parametrize("name", ["../escaped.jpg", "a/../../../escaped.jpg", "..\\escaped.jpg"])
def test_a_member_that_points_outside_is_rejected_and_nothing_is_left(load, tmp_path, pack, name):
    with pytest.raises(InputError, match="points outside the archive"):
        load({"set.bin": pack(FILES | {name: b"x"})}, "set.bin", workspace=tmp_path / "work")
    assert not list(tmp_path.rglob("escaped.jpg")) and not list((tmp_path / "work").iterdir())


def test_links_in_an_archive_are_not_followed_outside_it(load, tmp_path):
    (tmp_path / "secret.jpg").write_bytes(make_image(3))
    links = {
        "soft.jpg": (tarfile.SYMTYPE, str(tmp_path / "secret.jpg")),
        "hard.jpg": (tarfile.LNKTYPE, str(tmp_path / "secret.jpg")),
        "out": (tarfile.SYMTYPE, str(tmp_path)),
        "out/planted.dat": b"x",
        "copy.jpg": (tarfile.LNKTYPE, "a.jpg"),
    }
    dataset = load({"set.tgz": make_tar(FILES | links)}, "set.tgz")
    assert sorted(dataset.files) == ["a.jpg", "copy.jpg"]
    assert len(list_problem_messages(dataset, Kind.UNUSED)) == 3 and not (tmp_path / "planted.dat").exists()


@pytest.mark.parametrize("pack", [make_zip, make_tar])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILES", 2, "limit of 2 files"),
        ("MAX_BYTES", 9000, "limit of 0 GB"),
        ("EXPANSION_ALLOWANCE", 0, "200 times"),
    ],
)
def test_limits_are_named_in_the_error(load, monkeypatch, pack, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"set.bin: .*{message}"):
        load({"set.bin": pack(FILES | {"filler": bytes(5_000_000)})}, "set.bin")


def test_endless_nesting_is_rejected(load):
    data = make_zip(FILES)
    for depth in range(5):
        data = make_zip({f"{depth}.zip": data})
    with pytest.raises(InputError, match="nested more than 3 deep"):
        load({"set.zip": data}, "set.zip")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>Sign in</html>",
        make_zip(FILES)[:-40],
        make_tar(FILES)[:-300],
        make_tar(FILES, "")[:1000],
        make_tar(FILES | {"z": bytes(9)}, "")[:100],
    ],
    ids=range(6),
)
def test_a_damaged_archive_is_rejected_by_name(load, data):
    with pytest.raises(InputError, match=r"^set\.zip: not a zip or tar file, or a damaged one"):
        load({"set.zip": data}, "set.zip")


def test_a_tar_that_is_truncated_between_two_files_is_rejected(load):
    data = make_tar(FILES | {"b.xml": make_voc(DOG).encode()}, "")
    with pytest.raises(InputError, match="damaged"):
        load({"set.tar": data[: data.index(b"b.xml")]}, "set.tar")


def test_a_replaced_archive_is_unpacked_again(tmp_path):
    for item in (CAT, DOG):
        (tmp_path / "set.zip").write_bytes(make_zip(FILES | {"a.xml": make_voc(item) + " " * len(item[0]) * item[1]}))
        assert get_boxes_by_file(load_dataset(tmp_path / "set.zip")) == {"a.jpg": [item]}


def test_archives_with_the_same_names_inside_do_not_overwrite_each_other(load):
    dataset = load(
        {
            "monday.zip": make_zip(FILES),
            "friday.tar.gz": make_tar({"a.jpg": make_image(2), "a.xml": make_voc(DOG).encode()}),
        }
    )
    assert get_boxes_by_file(dataset) == {"monday/a.jpg": [CAT], "friday/a.jpg": [DOG]}
