import hashlib
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from detector.data.files.download import CATALOGUE, download
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import CAT, make_image, make_voc, make_zip
from tests.data.publisher import ARCHIVE
from webapp.cli import app


def test_the_command_gives_credit_and_leaves_a_dataset(publisher, tmp_path):
    publisher.publish(hashlib.md5(ARCHIVE).hexdigest())
    for _ in range(2):
        result = CliRunner().invoke(app, ["download", "bccd", "--out", str(tmp_path / "cells")])
        assert result.exit_code == 0 and "By the test." in result.stdout
    assert len(load_dataset(tmp_path / "cells")) == 6
    assert publisher.range_headers == [None] and not list((tmp_path / "cache").rglob("*.zip*"))


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_resumed(publisher, tmp_path, resumes):
    publisher.byte_limits = [1000, 1500]
    publisher.resumes = resumes
    reports = []
    download("bccd", tmp_path / "cells", lambda *report: reports.append(report))
    assert publisher.range_headers == [None, "bytes=1000-", "bytes=2500-" if resumes else "bytes=1500-"]
    assert ("Downloading set.zip", len(ARCHIVE), len(ARCHIVE)) in reports
    assert len(load_dataset(tmp_path / "cells")) == 6


@pytest.mark.parametrize("changed", [False, True])
def test_a_later_attempt_resumes_unless_the_file_has_changed(publisher, tmp_path, changed):
    publisher.byte_limits = [1000, 0, 0, 0]
    with pytest.raises(InputError, match=r"set\.zip.*503"):
        download("bccd", tmp_path / "cells")
    assert not (tmp_path / "cells").exists()
    if changed:
        publisher.content = make_zip({"a.jpg": make_image(9), "a.xml": make_voc(CAT)})
    assert len(load_dataset(download("bccd", tmp_path / "cells"))) == (1 if changed else 6)
    assert publisher.range_headers[-1] == "bytes=1000-"


@pytest.mark.parametrize(("has_checksum", "message"), [(True, "checksum"), (False, "damaged")])
def test_a_wrong_file_is_rejected_and_not_kept(publisher, tmp_path, has_checksum, message):
    publisher.publish(hashlib.md5(ARCHIVE).hexdigest() if has_checksum else "")
    publisher.content = b"<html>Accept our cookies</html>"
    with pytest.raises(InputError, match=message):
        download("bccd", tmp_path / "cells")
    publisher.content = ARCHIVE
    assert len(load_dataset(download("bccd", tmp_path / "cells"))) == 6


def test_the_backoff_grows_while_the_server_is_down(publisher, tmp_path, monkeypatch):
    sleep_seconds = [0, 0, 0, 0]
    monkeypatch.setattr("detector.data.files.download.INITIAL_BACKOFF_SECONDS", 2)

    def sleep(seconds):
        sleep_seconds[len(publisher.range_headers)] += seconds

    monkeypatch.setattr("detector.data.files.download.time", SimpleNamespace(sleep=sleep))
    publisher.byte_limits = [0, 0, 0]
    download("bccd", tmp_path / "cells")
    assert sleep_seconds == [0, 2, 4, 8]


def test_every_publisher_is_reached_over_https():
    assert all(part.url.startswith("https://") for entry in CATALOGUE.values() for part in entry.parts)


def test_a_directory_with_other_files_is_not_modified(publisher, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="already exists"):
        download("bccd", tmp_path)
    assert (tmp_path / "thesis.tex").exists() and not publisher.range_headers
