"""The folder in which runs share features and compiled programs."""

import os
from pathlib import Path

import platformdirs

from tfscst.support.files import absolute

CACHE_VARIABLE = "TFSCST_CACHE"


def cache_folder(configured: str | Path | None = None) -> Path:
    """Returns the feature cache's folder: the configured one, `TFSCST_CACHE`, or the user's."""
    chosen = configured or os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("tfscst")
    return absolute(chosen)
