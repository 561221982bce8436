"""Corrections to a previous result: merging queries into its keyframes, and checking it for reuse."""

import itertools
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float32

from jaxtrack.config import require
from jaxtrack.formats import IMPLICIT_MODEL_FIELDS
from jaxtrack.io.queries import Queries
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import IndexedVideo, Video

USER_SETTINGS = {"crop", "backward", "local_grid", "one_at_a_time", "overwrite_query"}
"""Settings that no upgrade changes, so that a difference is the caller's choice or omission."""
RANGE_SETTINGS = {"start", "end", "refill"}
"""Settings that decide which frames and points are tracked, but not the track between two keyframes."""
TIMESTAMP_TOLERANCE_SECONDS = 0.002

Keyframe = tuple[str, float, float, float]
"""A point's name, t, x and y."""


def merge_queries(previous: Tracks, queries: Queries) -> Queries:
    """Return the keyframes of `previous` with `queries` added. Rows of one point and frame are replaced.

    If `queries` accounts for every previous keyframe, it is returned as is, with its own order and names.
    """
    old = _list_keyframes([previous.names[point] for point in previous.query_point], previous.queries)
    merged = {keyframe[:2]: keyframe for keyframe in old}
    updates = _assign_rows(old, queries)
    kept = Counter(keyframe[1:] for key, keyframe in merged.items() if key not in updates)
    added = Counter(keyframe[1:] for key, keyframe in updates.items() if key not in merged)
    if kept <= added:  # At most, points were renamed.
        return queries
    rows = {keyframe[:2]: keyframe for keyframe in (merged | updates).values()}.values()
    return Queries(np.array([row[1:] for row in rows], np.float32), tuple(row[0] for row in rows))


def check_previous_video(previous: Tracks, video: Video) -> None:
    """Refuse tracks of another video. Without a fingerprint, a video file's timestamps must also match."""
    previous.check_video(video)
    has_timestamps = not isinstance(video, IndexedVideo) and "fps" not in video.read_options
    if previous.fingerprint is None and has_timestamps:
        difference = np.abs(previous.times - video.times[: len(previous.times)]).max(initial=0)
        require(
            bool(difference <= TIMESTAMP_TOLERANCE_SECONDS),
            f"The previous tracks are of another video: the frame times differ by up to {difference:.3g} s.",
        )


def select_reusable(previous: Tracks, video: Video, model: str, settings: dict[str, Any]) -> Tracks | None:
    """Return `previous` if its tracks may be mixed with new ones, or warn and return None.

    Raises `InputError` if the caller chose a different model or setting, which may be an omission.
    """
    previous_settings = IMPLICIT_MODEL_FIELDS.get(previous.model, {}) | previous.settings
    # The round trip through JSON makes tuples equal to the lists that a file stores.
    old = json.loads(json.dumps(previous_settings | previous.read_options | {"model": previous.model}))
    new = json.loads(json.dumps(settings | video.read_options | {"model": model}))
    ignored = RANGE_SETTINGS | {"fps"}
    changed = sorted(key for key in (old.keys() | new.keys()) - ignored if old.get(key) != new.get(key))
    if "weights_sha256" in old:  # Tracks that users construct record no settings.
        chosen = USER_SETTINGS | {"model"} | (set() if "weights_sha256" in changed else {"size"})
        conflicts = [f"{key} (was {old.get(key)}, is {new.get(key)})" for key in changed if key in chosen]
        require(
            not conflicts,
            f"The previous tracks were made with other settings: {', '.join(conflicts)}. Use the same ones.",
        )
    if not changed and not previous.partial:
        return previous
    is_retrained = "weights_sha256" in changed or "weights_crc32" in changed
    difference = "other weights" if is_retrained else f"other settings ({', '.join(changed)})"
    reason = f"were made with {difference}" if changed else "are partial"
    message = f"The previous tracks {reason}, so every point is tracked again from its keyframes."
    warnings.warn(message, stacklevel=5)
    return None


def _list_keyframes(names: Sequence[str], txy: Float32[np.ndarray, "Q 3"]) -> list[Keyframe]:
    return [(name, t, x, y) for name, (t, x, y) in zip(names, txy.tolist(), strict=True)]


def _assign_rows(old: list[Keyframe], queries: Queries) -> dict[tuple[str, float], Keyframe]:
    """Map the (name, t) that each row of `queries` sets or replaces to the row, with its point's name.

    An unnamed row is numbered by its index, which identifies a previous point only in the whole edited file.
    Otherwise it is the numbered point that has the same keyframe, or a new point with an unused number.
    """
    rows = _list_keyframes(queries.names, queries.txy)
    unchanged = set(old) & set(rows)
    updates = {
        row[:2]: row
        for index, row in enumerate(rows)
        if row in unchanged or index not in queries.unnamed_rows
    }
    unmatched = defaultdict(list)
    for keyframe in reversed(old):
        if keyframe[0].isdecimal() and keyframe[:2] not in updates:
            unmatched[keyframe[1:]].append(keyframe)
    first_frames = {name: t for name, t, _, _ in reversed(old)}
    unnamed = [row for row in rows if row[:2] not in updates]
    is_renumbered = any(row[1:] in unmatched for row in unnamed)
    is_whole_file = bool(unchanged) and len(rows) >= len(first_frames) and not is_renumbered
    used_names = {*first_frames, *queries.names}
    unused_names = (name for name in map(str, itertools.count(len(first_frames))) if name not in used_names)
    for name, t, x, y in unnamed:
        if unmatched[t, x, y]:
            keyframe = unmatched[t, x, y].pop()
            updates[keyframe[:2]] = keyframe
        elif is_whole_file or name not in first_frames:
            updates[name, first_frames.get(name, t)] = name, t, x, y
        else:
            new_name = next(unused_names)
            updates[new_name, t] = new_name, t, x, y
    return updates
