from pathlib import Path

import pytest

RELEASES = ["49597c7", "70b1e5b"]
"""The releases' commits, oldest first."""


@pytest.fixture(params=RELEASES)
def release(request):
    """The folder of what one release wrote."""
    return Path(__file__).with_name("releases") / request.param


@pytest.fixture
def last_release():
    """The same for the last release, whose manual's programs must still run."""
    return Path(__file__).with_name("releases") / RELEASES[-1]
