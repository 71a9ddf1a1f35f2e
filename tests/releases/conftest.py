from pathlib import Path

import pytest

from tests.services.conftest import configured, copy, embedded, site  # noqa: F401

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/backup.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of a release's snapshot."""
    return request.param
