"""The whole pipeline over recordings.

Files are in no particular order, and a binding may be on the last line of the last one. So a replay has two passes:
the first normalises everything into sorted runs on disk, and the second merges them by event time into the engine.
"""

from sandlatch.pipelines.replay.runner import replay
from sandlatch.pipelines.replay.summary import Progress, Summary

__all__ = ["Progress", "Summary", "replay"]
