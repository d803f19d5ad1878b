"""When to search, judged by the returns of training's episodes and the count of steps alone."""

import math
import operator
from typing import NamedTuple

import msgspec

PERIOD = 1 / 8  # the share of the steps so far that pass until the next review
REST = 1 / 2  # the share that pass after the first bout. Later rests are longer.
ENOUGH, ENOUGH_IF_ALIKE = 150, 8  # episodes in a quarter of the run, to tell that it has stalled
DOUBT = 1.5  # where returns differ, the run must grow by this factor while it seems stalled
CLEARLY = 3  # standard errors
# For a bout to go on, its finds must grow by one of the first factors while the run grows by the
# last. Where returns differ there is something else to learn from, so search must find more.
FINDING, FINDING_IF_ALIKE, DRY_SPELL = 1.2, 1.02, 1.5
# The share of a bout's episodes that do not search. Once search has something to show, the policy
# needs more of its own: only they correct the values of actions that search never takes.
FEW_PLAIN, MANY_PLAIN = 0.15, 0.6
WAIT_FOR_BOUT, WAIT_FOR_FINDS = 2, 6  # times the steps at which a run reached its plateau
ROUNDING = 1e-6


class Tally(NamedTuple):
    """Sums over the returns of some episodes."""

    episodes: int = 0
    total: float = 0
    squares: float = 0
    repeats: int = 0  # those with the very return of the plain episode before

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, self, other))

    @property
    def is_alike(self) -> bool:
        return 2 * self.repeats > self.episodes

    @property
    def is_telling(self) -> bool:
        """Where returns differ, a few episodes that show no gain are no sign that there is none."""
        return self.episodes >= (ENOUGH_IF_ALIKE if self.is_alike else ENOUGH)

    def beats(self, other: "Tally", errors: float = 1) -> bool:
        """Whether its mean is higher, by more than so many standard errors of the difference."""
        if not (self.episodes and other.episodes):
            return False
        ours, theirs = (x.total / x.episodes for x in (self, other))
        variance = self._variance_of_mean() + other._variance_of_mean()
        return ours - theirs > errors * math.sqrt(variance) + ROUNDING * abs(ours)

    def _variance_of_mean(self) -> float:
        return abs(self.squares - self.total**2 / self.episodes) / self.episodes**2


class Bouts(msgspec.Struct):
    """A bout begins when the run's last quarter earns no more than its second quarter did.

    It ends when the episodes that search earn less than the plain ones, and either it finds little
    more or the plain ones clearly gain again.
    """

    earliest: int
    due: float  # the next review
    rests_until: float
    searching: bool = False
    plain_share: float = FEW_PLAIN
    began_at: int = 0
    finished: int = 0
    gaining_at: int = 0  # the last review at which the plain episodes had gained
    finding_at: int = 0  # the last review at which the finds had grown
    found: int = 0  # by then, or by the start of this bout
    last_return: float = 0  # of a plain episode
    plain: Tally = Tally()  # the episodes of this period
    searched: Tally = Tally()
    periods: list[tuple[int, Tally]] = []  # each one's last step and plain episodes

    @classmethod
    def from_step(cls, earliest: int) -> "Bouts":
        return cls(earliest, due=PERIOD * earliest, rests_until=earliest)

    def note(self, episode_return: float, searched: bool) -> None:
        repeats = int(episode_return == self.last_return)
        episode = Tally(1, episode_return, episode_return**2, repeats)
        if searched:
            self.searched = self.searched.plus(episode)
        else:
            self.plain, self.last_return = self.plain.plus(episode), episode_return

    def review(self, steps: int, found: int) -> None:
        self.periods = [x for x in self.periods if x[0] > steps / 4] + [(steps, self.plain)]
        earlier, lately = self._quarters()
        enough = self.found * (FINDING_IF_ALIKE if lately.is_alike else FINDING)
        if not self.found <= found <= enough:  # they shrink if noise is left out
            self.finding_at, self.found = steps, found
        is_finding = steps < DRY_SPELL * max(self.finding_at, self.began_at * lately.is_alike)
        if lately.beats(earlier):
            self.gaining_at = steps
        if not self.searching:
            is_flat = steps > self.gaining_at * (1 if lately.is_alike else DOUBT)
            has_stalled = is_flat and lately.is_telling and earlier.is_telling
            self.searching = has_stalled and steps >= self.rests_until
            self.began_at, self.plain_share = steps, FEW_PLAIN
        elif self.plain.beats(self.searched) and (not is_finding or lately.beats(earlier, CLEARLY)):
            self.searching, self.finished = False, self.finished + 1
            self.rests_until = steps * (1 + REST * self.finished)
        elif self.searched.beats(self.plain, CLEARLY):
            self.plain_share = MANY_PLAIN
        self.plain = self.searched = Tally()
        self.due = steps + PERIOD * max(steps, self.earliest)

    def is_hopeful(self, steps: int, stalled_at: int) -> bool:
        """Whether a run on a plateau should wait: for its first bout, or for one that finds."""
        if self.searching:
            is_finding = steps <= 2 * max(self.finding_at, self.began_at)
            return is_finding and steps < WAIT_FOR_FINDS * stalled_at
        may_begin = not self.finished and all(tally.is_telling for tally in self._quarters())
        return may_begin and steps < WAIT_FOR_BOUT * stalled_at

    def _quarters(self) -> tuple[Tally, Tally]:
        """The plain episodes of the second quarter and of the last, as of the latest review."""
        earlier = lately = Tally()
        for end, tally in self.periods:
            if end <= self.periods[-1][0] / 2:
                earlier = earlier.plus(tally)
            elif end > self.periods[-1][0] * 3 / 4:
                lately = lately.plus(tally)
        return earlier, lately
