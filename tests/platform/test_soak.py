import shutil

import pytest

from tests.platform.soak import run_soak_test


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
@pytest.mark.slow
def test_killing_each_part_changes_neither_weights_nor_curves(tmp_path):
    targets = ["training", "redis", "web", "worker", "all"]
    # A short lease saves waiting. A busy machine may then lose leases without a kill, which must be harmless too.
    env = {"IMMLAB_LEASE_SECONDS": "4", "IMMLAB_MAX_ATTEMPTS": "20"}
    assert run_soak_test(tmp_path, targets, epochs=20, env=env) == []
