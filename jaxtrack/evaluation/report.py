"""The result of an evaluation, and its JSON form."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jaxtrack.evaluation.metrics import Row, Scores
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.files import check_outputs, save_json


@dataclass(frozen=True, kw_only=True)
class Report:
    """The scores of one model on one dataset. A score with no entries to count is NaN."""

    means: Scores
    """Each score's unweighted mean over the videos that have it."""
    videos: list[Row]
    """Each video's "name" and scores, in order. A video without queries has only a name."""
    subsets: dict[str, Scores]
    """The means of each subset of a generated GIFT benchmark. It is empty for other data."""
    protocol: Protocol
    protocol_name: str
    data_name: str
    """The kind of dataset, such as "TAP-Vid"."""
    predictor_info: dict[str, Any]
    """The model's name and all of its settings, or the directory of saved predictions."""

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the file that `jaxtrack eval --json` writes, with None for NaN."""
        content = {
            **_replace_nonfinite(self.means),
            "protocol": {"name": self.protocol_name, **asdict(self.protocol)},
            "data": self.data_name,
            "weights_sha256": self.predictor_info.get("weights_sha256"),
            "tracker": self.predictor_info,
        }
        if self.subsets:
            content["subsets"] = {name: _replace_nonfinite(scores) for name, scores in self.subsets.items()}
        return content | {"videos": [_replace_nonfinite(row) for row in self.videos]}

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write `to_dict()` as JSON. Replacing a file that jaxtrack did not write requires `force`."""
        check_outputs([Path(path)], [], force=force)
        save_json(Path(path), self.to_dict())


def _replace_nonfinite(row: Row) -> Row:
    """Replace non-finite scores, which JSON cannot represent, with None."""
    return {key: value if key == "name" or math.isfinite(value) else None for key, value in row.items()}
