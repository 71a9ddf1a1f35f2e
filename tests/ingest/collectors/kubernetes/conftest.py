from contextlib import closing

import pytest

from tests.ingest.collectors.kubernetes.pretend import Pretend


@pytest.fixture
def k8s(tmp_path):
    pretend = Pretend(tmp_path)
    with closing(pretend.state):
        yield pretend
