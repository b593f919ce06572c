# FORWARD
from tfscst.runs.comparing import ComparisonSummary as ComparisonSummary
from tfscst.runs.comparing import Difference as Difference
from tfscst.runs.comparing import GroupSummary as GroupSummary
from tfscst.runs.comparing import StageSummary as StageSummary
from tfscst.runs.comparing import difference_cells as difference_cells
from tfscst.runs.comparing import setting_text as setting_text
