"""Reads any checkpoint, with no manager and no other rank."""

import os
from typing import Any

from . import _launch
from ._bind import Match
from ._transfer import transfer


def load(ref: str | os.PathLike[str], template: Any = None, **match: Any) -> tuple[int, Any]:
    """Returns the step and the state of ref: OUT for its latest, OUT@STEP, or a checkpoint's own URL.

    It is CheckpointManager.load, except that it takes no lock and never falls back to an earlier checkpoint.
    """
    return _read(ref, template, Match(**match), in_place=False)


def restore(ref: str | os.PathLike[str], state_dict: Any, **match: Any) -> int:
    """Fills state_dict in place from ref, as CheckpointManager.restore does, and returns the step."""
    return _read(ref, state_dict, Match(**match), in_place=True)[0]


def _read(ref: str | os.PathLike[str], root: Any, match: Match, in_place: bool) -> tuple[int, Any]:
    if not (source := os.fspath(ref)):
        raise ValueError("the checkpoint's name is empty")
    place = _launch.find_place()
    connection = _launch.start(_launch.Place(place.rank, place.world), ["--job=reader"])
    try:
        step, state = transfer(connection, root, match, in_place, source=locate(source))
    finally:
        connection.send("bye")
        connection.close()
        connection.reap()
    assert step is not None
    return step, state


def locate(url: str) -> str:
    """Returns url as the agent needs it, whose working directory may differ."""
    return url if "://" in url else os.path.abspath(os.path.expanduser(url))
