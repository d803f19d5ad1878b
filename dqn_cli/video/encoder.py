"""Stream frames to ffmpeg, so that memory does not grow with the length of a video."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import imageio_ffmpeg

H264 = "-c:v libx264 -preset veryfast -crf 18 -pix_fmt yuv420p -movflags +faststart -f mp4"
LOSSLESS = "-c:v libx264rgb -preset ultrafast -qp 0 -f matroska"
GIF_FPS = 25  # browsers slow down a GIF that is much faster


@contextlib.contextmanager
def encoding(
    path: Path, suffix: str, size: tuple[int, int], fps: float
) -> Iterator[Callable[[bytes], object]]:
    """Yield a function that takes each frame's RGB bytes. The file is whole on leaving."""
    frames = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -".split()
    if suffix == ".mp4":
        with _ffmpeg(*frames, *H264.split(), path) as write:
            yield write
        return
    # A GIF's palette comes from all its frames, which one pass would have to hold in memory.
    with tempfile.TemporaryDirectory() as folder:
        film, palette = Path(folder, "film.mkv"), Path(folder, "palette.png")
        with _ffmpeg(*frames, "-vf", f"fps={min(fps, GIF_FPS)}", *LOSSLESS.split(), film) as write:
            yield write
        _run("-i", film, "-vf", "palettegen", palette)
        _run("-i", film, "-i", palette, "-lavfi", "paletteuse=dither=none", "-f", "gif", path)


def _run(*arguments: str | Path) -> None:
    with _ffmpeg(*arguments):
        pass


@contextlib.contextmanager
def _ffmpeg(*arguments: str | Path) -> Iterator[Callable[[bytes], object]]:
    # Without "file:", ffmpeg reads a name with a colon as a protocol.
    words = [f"file:{word}" if isinstance(word, Path) else word for word in arguments]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-nostdin", "-y", *words]
    with tempfile.TemporaryFile() as log:
        # In a session of its own, so that Ctrl-C is ours to report.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=log, start_new_session=True
        )
        assert process.stdin
        try:
            with contextlib.suppress(BrokenPipeError), process.stdin:  # its log says why
                yield process.stdin.write
            process.wait()
        finally:
            process.kill()
            process.wait()
        log.seek(0)
        if (complaint := log.read().decode(errors="replace").strip()) or process.returncode:
            raise OSError(f"ffmpeg failed: {complaint or process.returncode}")
