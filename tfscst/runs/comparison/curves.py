# FORWARD
from tfscst.runs.curves import Curve as Curve
from tfscst.runs.curves import draw_curves as draw_curves
from tfscst.runs.curves import read_curves as read_curves
