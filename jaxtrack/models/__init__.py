"""The models, by the names that configs and weights files use."""

from jaxtrack.models.alltracker import AllTracker
from jaxtrack.models.altracker import ALTracker
from jaxtrack.models.base import Estimates, Model, Slots
from jaxtrack.models.compact import Compact
from jaxtrack.models.cotracker2 import CoTracker2
from jaxtrack.models.cotracker3 import CoTracker3
from jaxtrack.models.dense import DenseModel, Fields
from jaxtrack.models.registry import MODELS, register
from jaxtrack.models.spot import Spot

register(Compact)
register(CoTracker2)
register(CoTracker3)
register(ALTracker)
register(Spot)
register(AllTracker)

__all__ = [
    "MODELS",
    "ALTracker",
    "AllTracker",
    "CoTracker2",
    "CoTracker3",
    "Compact",
    "DenseModel",
    "Estimates",
    "Fields",
    "Model",
    "Slots",
    "Spot",
    "register",
]
