"""The registry of losses. A loss maps one clip's `Estimates` and `Clip` to named terms, which are summed."""

from collections.abc import Callable

from jaxtrack.models.base import Estimates, Model
from jaxtrack.plugins import Registry
from jaxtrack.training.batch import Clip, Terms
from jaxtrack.training.losses import published
from jaxtrack.training.losses.basic import compact_loss, distance, iterated_loss, mean_where, tracking_loss

__all__ = ["LOSSES", "Loss", "distance", "get_loss", "mean_where", "tracking_loss"]

Loss = Callable[[Estimates, Clip], Terms]

LOSSES: Registry[Loss] = Registry(
    "loss",
    {
        "tracking": tracking_loss,
        "iterated": iterated_loss,
        "compact": compact_loss,
        "cotracker2": published.cotracker2_loss,
        "cotracker3": published.cotracker3_loss,
        "altracker": published.altracker_loss,
        "spot": published.spot_loss,
        "spot_pairs": published.spot_pairs_loss,
        "alltracker": published.alltracker_loss,
    },
)


def get_loss(model: Model) -> Loss:
    """Return the loss registered under `model.name`, or else the one that `model.loss_name` declares."""
    return LOSSES[model.name if model.name in LOSSES else model.loss_name]
