"""Where things are kept on disk, and how they get there whole or not at all."""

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
    scratch = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".{target.name}."))
    draft, replaced = scratch / target.name, scratch / f"{target.name}.old"
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(replaced)
        draft.replace(target)
    finally:
        if replaced.exists() and not target.exists():
            replaced.rename(target)
        shutil.rmtree(scratch)


def check_new_file(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise CarpError(f"{path} already exists. Choose another --out, or pass --overwrite to replace a file.")
