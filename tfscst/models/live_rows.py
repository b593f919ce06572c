# FORWARD
from tfscst.models.skipping import SelectedRows as CompactedRows  # noqa: F401
