"""When a run saves, reports its progress and has to stop. Learning never reads these clocks."""

import math
import time

from dqn_cli.settings import Settings

SAVE_SECONDS, LONGEST_UNSAVED_SECONDS, SAVE_SHARE = 30, 180, 0.02
PROGRESS_SECONDS = 0.1
CLOSING_SHARE, MOST_CLOSING_SHARE = 0.06, 0.5  # of a time limit, for the last episodes
ROUNDS = 5  # of episodes, that must fit in then
ADVICE_SHARE, ADVICE_SECONDS = 0.05, 0.15
LAST_WRITES_SHARE, LAST_WRITES_SECONDS = 0.03, 0.2
NEVER = 1e18  # a step; JSON has no infinity


def next_multiple(steps: int, every: int | None) -> float:
    return (steps // every + 1) * every if every else NEVER


class Schedule:
    """Times are on the monotonic clock."""

    def __init__(self, settings: Settings, steps: int, seconds: float) -> None:
        """The run had taken `steps` and `seconds` before this process took it up."""
        self._every, self._limit = settings.checkpoint_every, settings.time_limit
        self.progress_time = now = time.monotonic()
        self._began = now - seconds
        self.end_of_run = self.end_of_training = math.inf
        if self._limit:
            spare = min(LAST_WRITES_SHARE * self._limit, LAST_WRITES_SECONDS)
            self.end_of_run = now + self._limit - spare
        self._round_seconds = 0.0
        self.saved(steps, took=0)

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def reported_progress(self) -> None:
        self.progress_time = time.monotonic() + PROGRESS_SECONDS

    def saved(self, steps: int, took: float) -> None:
        """Plan the next by steps if the user said so, or else by time: the slower, the rarer."""
        wait = min(max(SAVE_SECONDS, took / SAVE_SHARE), LONGEST_UNSAVED_SECONDS)
        self.save_time = time.monotonic() + wait if self._every is None else math.inf
        self.save_steps = next_multiple(steps, self._every)
        self._save_seconds = took
        self.leave_time_for(self._round_seconds)

    def leave_time_for(self, round_seconds: float) -> None:
        """End training in time for a save, and for a few rounds of episodes of this duration."""
        self._round_seconds = round_seconds
        if self._limit:
            closing = max(CLOSING_SHARE * self._limit, ROUNDS * round_seconds) + self._save_seconds
            closing += min(ADVICE_SHARE * self._limit, ADVICE_SECONDS)
            self.end_of_training = self.end_of_run - min(closing, MOST_CLOSING_SHARE * self._limit)

    def deadline_after(self, share: float) -> float:
        """The end of this share of the time that is left."""
        now = time.monotonic()
        return now + share * (self.end_of_run - now)
