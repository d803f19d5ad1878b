"""Draw a video's frames: the game on the left, and what the network expects on the right."""

import collections

import numpy as np
from PIL import Image, ImageDraw, ImageFont

HEIGHT, PANEL, WIDEST_GAME, MARGIN = 360, 300, 640, 16
TRACE_TOP = 68
TRACE_STEPS = 200
MAX_BARS = 18
SMOOTHING = 3  # the trace is drawn this many times larger, and shrunk
BACKGROUND, TRACK, MUTED, TEXT = "#14171f", "#232836", "#8d96a8", "#eef1f6"
BAR, CHOSEN, TRACE, UNDER_TRACE = "#566179", "#ffb547", "#5cc8ff", "#24405a"


class Screen:
    """Remembers the latest values, for the trace, and the ranges that keep its scales steady."""

    def __init__(
        self, picture_shape: tuple[int, ...], names: list[str], spans: list[range]
    ) -> None:
        """An action takes one of the named Q-values from each of `spans`."""
        height, width = picture_shape[:2]
        zoom = min(HEIGHT / height, WIDEST_GAME / width)
        self._game = max(2, 2 * round(zoom * width / 2)), max(1, round(zoom * height))
        self._resampling = Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BOX
        self.size = self._game[0] + PANEL, HEIGHT  # even numbers, as H.264 needs
        self._left, self._right = self._game[0] + MARGIN, self.size[0] - MARGIN
        self._names, self._spans = names, spans
        bars = min(len(names), MAX_BARS)
        self._row = max(11, min(26, 156 // bars))
        self._bars_top = HEIGHT - 10 - bars * self._row
        self._trace_bottom = self._bars_top - 36
        self._font, self._small, self._row_font = (
            ImageFont.load_default(size) for size in (14, 11, min(13, self._row - 1))
        )
        self._values: collections.deque[float] = collections.deque(maxlen=TRACE_STEPS)
        self._low, self._high, self._spread = np.inf, -np.inf, 0.0
        self._q_values = self._shortfalls = np.zeros(len(names))
        self._taken: list[int] = []

    def draw(
        self, picture: np.ndarray, step: int, total_reward: float, q_values: np.ndarray | None
    ) -> bytes:
        """One frame as RGB bytes. With no Q-values, the last ones stay."""
        if q_values is not None:
            self._note(q_values)
        frame = Image.new("RGB", self.size, BACKGROUND)
        game = Image.fromarray(picture).resize(self._game, self._resampling)
        frame.paste(game, (0, (HEIGHT - game.height) // 2))
        frame.paste(self._trace(), (self._left, TRACE_TOP))
        pen = ImageDraw.Draw(frame)
        self._heading(pen, 22, f"Step {step:,}", f"Return {self._number(total_reward)}", TEXT)
        self._heading(pen, 54, "Predicted value", self._number(self._values[-1]), TRACE)
        for y, value in (TRACE_TOP + 9, self._high), (self._trace_bottom - 9, self._low):
            pen.text((self._right - 4, y), self._number(value), MUTED, self._small, "rm")
        self._heading(pen, self._bars_top - 14, "Q-value of each action", "", TEXT)
        self._bars(pen)
        return frame.tobytes()

    def _note(self, q_values: np.ndarray) -> None:
        self._taken = [span[q_values[span.start : span.stop].argmax()] for span in self._spans]
        bests = q_values[self._taken]
        self._shortfalls = bests.repeat([*map(len, self._spans)]) - q_values
        best, self._q_values = float(bests.mean()), q_values
        self._values.append(best)
        self._low, self._high = min(self._low, best), max(self._high, best)
        widest = self._shortfalls.max(where=np.isfinite(q_values), initial=0)
        self._spread = max(0.98 * self._spread, float(widest))

    def _heading(self, pen: ImageDraw.ImageDraw, y: int, left: str, right: str, ink: str) -> None:
        pen.text((self._left, y), left, MUTED, self._font, "lm")
        pen.text((self._right, y), right, ink, self._font, "rm")

    def _trace(self) -> Image.Image:
        width = SMOOTHING * (self._right - self._left)
        height = SMOOTHING * (self._trace_bottom - TRACE_TOP)
        image = Image.new("RGB", (width, height), TRACK)
        pen, dot = ImageDraw.Draw(image), 3 * SMOOTHING
        shares = (np.array(self._values) - self._low) / (self._high - self._low or 1)
        xs = np.arange(len(shares)) * 0.82 * width / max(len(shares), 20)
        points = list(zip(xs, height * (0.9 - 0.8 * shares), strict=True))
        pen.polygon([(0, height), *points, (xs[-1], height)], UNDER_TRACE)
        pen.line(points, TRACE, 2 * SMOOTHING)
        x, y = points[-1]
        pen.ellipse((x - dot, y - dot, x + dot, y + dot), TEXT)
        return image.reduce(SMOOTHING)

    def _bars(self, pen: ImageDraw.ImageDraw) -> None:
        """Q-values lie close together, so a bar shows how far an action falls short of the best."""
        ranked = np.argsort(self._shortfalls, kind="stable")
        start, full = self._left + 96, self._right - self._left - 96 - 52
        half = self._row * 0.28
        for row, action in enumerate(sorted(ranked[:MAX_BARS])):
            y, value = self._bars_top + (row + 0.5) * self._row, self._q_values[action]
            ink = CHOSEN if action in self._taken else MUTED
            name = " ".join(self._names[action].split())[:40]
            while self._row_font.getlength(name) > start - self._left - 4:
                name = name[:-1]
            pen.text((self._left, y), name, ink, self._row_font, "lm")
            pen.rectangle((start, y - half, start + full, y + half), TRACK)
            legal = np.isfinite(value)
            label = self._number(value) if legal else "illegal"
            pen.text((self._right, y), label, ink, self._row_font, "rm")
            if legal:
                share = 1 - 0.9 * self._shortfalls[action] / (self._spread or 1)
                fill = CHOSEN if action in self._taken else BAR
                pen.rectangle((start, y - half, start + share * full, y + half), fill)

    @staticmethod
    def _number(value: float) -> str:
        """Three or four digits, in a width that seldom changes."""
        size = abs(value)
        if size >= 1e6 or 0 < size < 1e-3:
            return f"{value:.1e}"
        decimals = 0 if float(value).is_integer() else sum(size < limit for limit in (1, 100, 1000))
        return f"{value:,.{decimals}f}"
