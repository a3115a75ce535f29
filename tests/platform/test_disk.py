from tests.helpers import wait_until
from webapp.core import disk


def test_a_discarded_directory_is_renamed_at_once_and_deleted_later(settings, tmp_path):
    settings.HOME = tmp_path
    for name in ("kept", "unwanted", "half.deleted"):
        (tmp_path / "runs" / name / "inner").mkdir(parents=True)
    disk.discard(tmp_path / "runs/unwanted")
    assert not (tmp_path / "runs/unwanted").exists()
    disk.finish_discarding()
    wait_until(lambda: [directory.name for directory in (tmp_path / "runs").iterdir()] == ["kept"])
