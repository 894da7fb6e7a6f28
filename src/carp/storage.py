"""Where things are kept on disk, and how they get there whole or not at all."""

import glob
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from carp.errors import CarpError

SYNCED_FILES = 100
"""Of a folder, so many are flushed to the disk before it takes its name."""


def cache_dir(name: str) -> Path:
    """A private folder in the user's cache, or in CARP_CACHE_DIR."""
    folder = Path(os.environ.get("CARP_CACHE_DIR") or platformdirs.user_cache_dir("carp")) / name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def seed_from(*parts: object) -> int:
    """A seed that depends on `parts` alone, small enough for any provider."""
    return int(digest(*parts), 16) % 2**31


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It replaces `target` only if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".{target.name}.draft-"))
    draft, replaced = scratch / target.name, scratch / f"{target.name}.old"
    try:
        yield draft
        for file in _files(draft)[:SYNCED_FILES]:
            with file.open("ab") as stream:
                os.fsync(stream.fileno())
        if draft.is_dir() and target.is_dir():
            target.rename(replaced)
        draft.replace(target)
    finally:
        if replaced.exists() and not target.exists():
            replaced.rename(target)
        shutil.rmtree(scratch)


def drafts_of(target: Path) -> list[Path]:
    """What `atomically` left behind when its process was killed."""
    return list(target.resolve().parent.glob(f".{glob.escape(target.resolve().name)}.draft-*"))


def contents_digest(path: Path) -> str:
    """Of a file, or of all files in a folder."""
    whole = hashlib.sha256()
    for file in _files(path):
        with file.open("rb") as stream:
            whole.update(os.fsencode(file.relative_to(path)) + hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()


def _files(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def pack(folder: str) -> dict[str, bytes]:
    """A folder's files, to send to another process."""
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in _files(Path(folder))}


def unpack(files: dict[str, bytes]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    for name, content in files.items():
        Path(folder.name, name).parent.mkdir(exist_ok=True)
        Path(folder.name, name).write_bytes(content)
    return folder


def check_new_file(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise CarpError(f"{path} already exists. Choose another --out, or pass --overwrite to replace a file.")
