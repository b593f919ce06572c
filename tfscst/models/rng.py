# FORWARD
from tfscst.models.randomness import Purpose as Purpose
from tfscst.models.randomness import StatelessRng as StatelessRng
