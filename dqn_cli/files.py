"""Writes that a crash cannot tear, and the user's cache folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` once it is whole and on disk."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary.touch()
        mode = temporary.stat().st_mode
        yield temporary
        temporary.chmod(mode)  # safetensors swaps in a file that only its owner can read
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files, ours and safetensors', of a writer that was killed."""
    for path in [*folder.glob(".*.tmp"), *folder.glob(".tmp??????")]:
        path.unlink()


def is_occupied(path: Path) -> bool:
    """Whether it is a file, or a folder with more than hidden files in it."""
    return path.is_file() or any(not file.name.startswith(".") for file in path.glob("*"))


def cache_folder() -> Path:
    return Path(os.environ.get("DQN_CACHE_DIR") or platformdirs.user_cache_dir("dqn-cli"))
