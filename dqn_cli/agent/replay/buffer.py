"""The replay buffer: a preallocated ring that holds each observation once.

A slot holds an observation and the step that led to it: the action, the reward, whether its
discount is 0, and how many slots back the observation before it lies. An episode's first
observation has no such step. N-step returns and frame stacks are put together on sampling, by
following these links, so they can never join two episodes or two environments.

An observation is a dict of named fields, and a step a dict of named columns. Both can be extended.
Observations live on the learner's device. The links are bookkeeping, and stay on the host.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dqn_cli.agent.replay.batch import Batch, Draw
from dqn_cli.datasets.steps import Steps
from dqn_cli.engines import kernels
from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import Observations
from dqn_cli.errors import InputError

STEP_COLUMNS = {"back": "i2", "action": "i4", "reward": "f4", "terminated": "?", "greedy": "?"}
LINK_BYTES = 2  # to the step ahead
STEP_BYTES = LINK_BYTES + sum(np.dtype(dtype).itemsize for dtype in STEP_COLUMNS.values())
ALWAYS_FITS = 200_000_000  # bytes
MAX_ENVS = 4096  # links are 16 bits
MPS_ELEMENTS = 2**31 - 1  # from a larger array, MPS reads zeros without complaint


class ReplayState(msgspec.Struct):
    """All but the slots themselves."""

    written: int
    draws: int
    latest: np.ndarray
    starting: list[int]
    logged: int = 0


def slot_bytes(fields: Mapping[str, Any], action_parts: int = 1) -> int:
    return (
        STEP_BYTES
        + 4 * max(0, action_parts - 1)
        + sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in fields.values())
    )


def slots_on_mps(fields: Mapping[str, Any]) -> int:
    return MPS_ELEMENTS // max(1, *(math.prod(f.shape) for f in fields.values()))


class ReplayBuffer:
    """Holds the latest `capacity` observations of `n_envs` environments that step together.

    `space` is anything with a `shape` and a `dtype`, such as a Box, or a mapping of those.
    With `greedy_windows`, an n-step window ends before an action that was not greedy.
    `columns` adds to what is kept of each step: read one as `columns[name][draw.slots]`.
    With `action_parts`, an action is so many numbers.
    """

    def __init__(
        self,
        capacity: int,
        space: Any,
        *,
        n_envs: int = 1,
        gamma: float = 0.99,
        n_steps: int = 1,
        frame_stack: int = 1,
        greedy_windows: bool = False,
        columns: Mapping[str, DTypeLike] = {},
        action_parts: int = 0,
        device: str | Device = "numpy",
        seed: int = 0,
    ) -> None:
        if not 1 <= n_envs <= MAX_ENVS or min(n_steps, frame_stack) < 1:
            raise InputError(
                f"n_envs, n_steps and frame_stack start at 1, and n_envs ends at {MAX_ENVS}."
            )
        if capacity < (least := 2 * n_envs * (frame_stack + 1)):
            raise InputError(f"A capacity of {capacity} is too small. Use at least {least}.")
        capacity = int(capacity)
        self.capacity, self.n_envs, self.device = capacity, n_envs, _device(device)
        self.gamma, self._n_steps, self._frame_stack = gamma, n_steps, frame_stack
        self._greedy_windows, self._seed = greedy_windows, seed
        self._action_shape = (action_parts,) if action_parts else ()
        self._named = isinstance(space, Mapping)
        self._fields = dict(space) if self._named else {"": space}
        if any(getattr(field, "shape", None) is None for field in self._fields.values()):
            raise InputError("The replay takes a space with a shape, or a flat Dict of those.")
        self._refuse_if_too_large()
        self.observations = {
            name: self.device.zeros((capacity, *field.shape), field.dtype)
            for name, field in self._fields.items()
        }
        self.columns = {
            name: np.zeros(capacity, dtype) for name, dtype in {**STEP_COLUMNS, **columns}.items()
        }
        self.columns["action"] = np.zeros((capacity, *self._action_shape), STEP_COLUMNS["action"])
        self.rewards_to_learn = self.columns["reward"]  # what draws add up
        self._ahead = np.zeros(capacity, np.int16)
        self.written = 0  # slots ever written; the next one is written % capacity
        self.logged = 0  # so many of those, the first, came from a data set
        self._linked = self._draws = 0
        self._copies = np.arange(n_envs)
        self._latest = np.zeros(n_envs, np.int64)  # each copy's latest slot, counted like `written`
        self._starting = list(range(n_envs))
        self._expected: Observations = {}
        self._windows: dict[int, tuple[Any, Draw]] = {}

    def __len__(self) -> int:
        """The slots in use: one a step, and one more an episode."""
        return min(self.written, self.capacity)

    def add(
        self,
        observation: Any,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        greedy: ArrayLike = True,
    ) -> None:
        """Record one step of every environment. With one, the leading axis may be left out.

        At an ending, `next_observation` is the episode's final one, not the one after the reset.
        An `observation` that is not the previous `next_observation` starts a new episode.
        """
        now, later = self._rows(observation), self._rows(next_observation)
        for name, expected in self._expected.items():
            self.end_episodes((now[name] != expected).reshape(self.n_envs, -1).any(1).nonzero()[0])
        self._expected = {name: values.copy() for name, values in later.items()}
        action = np.reshape(action, (-1, *self._action_shape))
        reward, terminated, truncated, greedy = (
            np.broadcast_to(np.ravel(column), self.n_envs)
            for column in (reward, terminated, truncated, greedy)
        )
        ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        self.extend(now, action, reward, terminated, later, ended, greedy)

    def extend(
        self,
        observations: Observations,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminal: ArrayLike,
        next_observations: Observations,
        ended: list[int],
        greedy: ArrayLike,
        idle: Sequence[int] = (),
        **columns: ArrayLike,
    ) -> None:
        """`add` without its conversions. `ended` lists the copies whose episodes end here.

        A `terminal` step gets a discount of 0. That is a separate fact: after a lost life, the
        episode and its frame stack go on. An `idle` copy took no step, and brings the first
        observation of its next episode.
        """
        if starting := [i for i in self._starting if i not in idle]:
            first = {name: values[starting] for name, values in observations.items()}
            self._latest[starting] = self.written + self._copies[: len(starting)]
            self._append(len(starting), first, {"back": 0, "reward": 0})
        slots = self._copies + self.written
        back = slots - self._latest
        for row in idle:
            back[row] = 0
        step = {
            "back": back,
            "action": actions,
            "reward": rewards,
            "terminated": terminal,
            "greedy": greedy,
            **columns,
        }
        self._append(self.n_envs, next_observations, step)
        self._latest = slots
        self._starting = ended

    def add_logged(self, steps: Steps) -> None:
        """Store whole episodes, before any other step. They must fit."""
        columns = steps.is_step, steps.actions, steps.rewards, steps.terminated, True
        self._append(len(steps), steps.observations, dict(zip(STEP_COLUMNS, columns, strict=True)))
        self.logged = self._latest[:] = self.written

    def is_logged(self, slots: np.ndarray) -> np.ndarray:
        return (self.written - self.capacity <= slots) & (slots < self.logged)

    def end_episodes(self, copies: Iterable[int]) -> None:
        """Treat these environments' episodes as truncated at their latest step."""
        self._starting = sorted({*self._starting, *map(int, copies)})

    def sample(self, batch_size: int) -> Batch:
        """Transitions drawn uniformly, with replacement."""
        draw = self.draw(np.full(batch_size, -1))
        return self.gather(self.device.put_all(deepcopy(draw)))

    def draw(self, slots: np.ndarray) -> Draw:
        """The host's half of sampling, for a sampler's slots. A slot of -1 is drawn uniformly.

        The arrays are overwritten by the next draw.
        """
        self._draws += 1
        seed = hash((self._seed, self._draws))
        return self._walk(slots, self._n_steps, self._greedy_windows, seed)

    def long_windows(self, count: int, n_steps: int) -> Draw:
        """Windows that run on through exploration, to estimate returns. Changes no later draw."""
        return self._walk(np.full(count, -1), n_steps, False, self.written)

    def gather(self, draw: Draw) -> Batch:
        """The device's half of sampling."""
        now, later = (
            {name: self.device.take(values, slots) for name, values in self.observations.items()}
            for slots in (draw.frames, draw.next_frames)
        )
        if not self._named:
            now, later = now[""], later[""]
        return Batch(now, draw.actions, draw.returns, draw.discounts, later)

    def holds_floats(self, name: str) -> bool:
        return name in self._fields and np.dtype(self._fields[name].dtype).kind == "f"

    def before(self, slots: np.ndarray) -> np.ndarray:
        """The slots from which these steps were taken. An episode's first one is its own."""
        return (slots - self.columns["back"][slots]) % self.capacity

    def seen_at(self, slots: np.ndarray) -> Observations:
        """The observations in these slots, on the host."""
        rows, device = self.device.put(slots), self.device
        return {name: device.get(device.take(x, rows)) for name, x in self.observations.items()}

    def slots_since(self, written: int, chunk: int) -> Iterator[np.ndarray]:
        """Those that came after `written` and are still held, oldest first, a chunk at a time."""
        for start in range(max(written, self.written - len(self)), self.written, chunk):
            yield np.arange(start, min(start + chunk, self.written)) % self.capacity

    def situations(self, slots: np.ndarray) -> np.ndarray:
        """A row of numbers for each step: its action, and what it was taken on, but for images."""
        before = self.device.put(self.before(slots))
        fields = [v for name, v in self.observations.items() if name in ("numbers", "indices")]
        seen = [self.device.get(self.device.take(values, before)) for values in fields]
        return np.hstack([self.columns["action"][slots].reshape(len(slots), -1), *seen], dtype="f4")

    def keep_rewards_apart(self, apart: bool) -> None:
        """Let `rewards_to_learn` differ from the rewards as given. The caller then fills it."""
        self.rewards_to_learn = self.columns["reward"].copy() if apart else self.columns["reward"]
        self._windows.clear()

    def with_rewards(self, rewards: np.ndarray, gamma: float, n_steps: int) -> "ReplayBuffer":
        """A view for drawing the same steps with other rewards. Keep its `written` up to date."""
        view = copy(self)
        view.columns = self.columns | {"reward": rewards}
        view.rewards_to_learn, view.gamma, view._n_steps = rewards, gamma, n_steps
        view._greedy_windows, view._windows, view._seed = False, {}, self._seed + 1
        view._ahead, view._linked = self._ahead.copy(), 0
        return view

    def read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Slots by their count in `written`, for saving. They must not wrap around."""
        rows = slice(start % self.capacity, start % self.capacity + stop - start)
        observations = {
            f"observation.{k}": self.device.get(v[rows]) for k, v in self.observations.items()
        }
        return observations | {name: values[rows] for name, values in self.columns.items()}

    def write(self, start: int, saved: dict[str, np.ndarray]) -> None:
        """Put back what `read` gave."""
        self.written = start
        observations = {name: saved[f"observation.{name}"] for name in self.observations}
        self._append(len(saved["back"]), observations, {name: saved[name] for name in self.columns})

    def state(self) -> ReplayState:
        return ReplayState(
            self.written, self._draws, self._latest.copy(), self._starting, self.logged
        )

    def restore(self, state: ReplayState) -> None:
        self.written, self._draws, self._linked = state.written, state.draws, 0
        self._latest, self._starting, self.logged = state.latest, state.starting, state.logged

    def _rows(self, observation: Any) -> Observations:
        given = observation if self._named else {"": observation}
        return {
            name: np.ascontiguousarray(given[name], field.dtype).reshape(self.n_envs, *field.shape)
            for name, field in self._fields.items()
        }

    def _append(self, count: int, observations: Observations, step: dict[str, Any]) -> None:
        start = self.written % self.capacity
        if (room := self.capacity - start) < count:
            step = {
                k: np.broadcast_to(v, (count, *self.columns[k].shape[1:])) for k, v in step.items()
            }
            for size, part in (room, slice(room)), (count - room, slice(room, None)):
                self._append(
                    size, *({k: v[part] for k, v in d.items()} for d in (observations, step))
                )
            return
        rows = slice(start, start + count)
        for name, values in observations.items():
            self.observations[name][rows] = self.device.put(values)
        for name, values in step.items():
            self.columns[name][rows] = values
        self.written += count

    def _walk(self, slots: np.ndarray, n_steps: int, greedy_only: bool, seed: int) -> Draw:
        size = len(slots)
        if size not in self._windows:
            stacks = (size, self._frame_stack) if self._frame_stack > 1 else size
            out = Draw(
                slots=np.zeros(size, np.int64),
                frames=np.zeros(stacks, np.int64),
                next_frames=np.zeros(stacks, np.int64),
                actions=np.zeros((size, *self._action_shape), np.int64),
                returns=np.zeros(size, np.float32),
                discounts=np.zeros(size, np.float32),
            )
            columns = self.columns | {"reward": self.rewards_to_learn}
            read = [columns[name] for name in STEP_COLUMNS]
            written = (
                out.slots,
                out.frames,
                out.next_frames,
                out.actions,
                out.returns,
                out.discounts,
            )
            kernel = kernels.bind("draw_windows", self._ahead, *read, *written)
            self._windows[size] = kernel, out
        kernel, out = self._windows[size]
        out.slots[:] = slots
        if not (
            self.written
            and kernel(self.written, self._linked, n_steps, greedy_only, seed, self.gamma)
        ):
            raise InputError("The replay holds no transition yet. Add one before sampling.")
        self._linked = self.written
        return out

    def _refuse_if_too_large(self) -> None:
        per_slot = slot_bytes(self._fields, math.prod(self._action_shape))
        needed = self.capacity * per_slot
        most = slots_on_mps(self._fields) if self.device.name.startswith("mps") else self.capacity
        if needed > ALWAYS_FITS and needed > (free := 0.9 * self.device.free_bytes()):
            fits = min(most, int(float(f"{0.8 * free / per_slot:.2g}")))
            raise InputError(
                f"A replay of {self.capacity:,} observations needs {needed / 1e9:,.1f} GB, and "
                f"{self.device.name} has {free / 1e9:,.1f} GB to spare. "
                f"Use --buffer-size {fits} or less."
            )
        if self.capacity > most:
            raise InputError(
                f"A replay of {self.capacity:,} observations is a larger array than mps can read. "
                f"Use --buffer-size {most} or less, or --device cpu."
            )


def _device(device: str | Device) -> Device:
    if isinstance(device, Device):
        return device
    if device == "numpy":
        return Device()
    from dqn_cli.engines.torch_device import TorchDevice

    return TorchDevice(str(device))
