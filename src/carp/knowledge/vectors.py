"""Word vectors in word2vec's or GloVe's text format: converted once, then mapped into memory."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from xopen import xopen

from carp.errors import CarpError, Unavailable, first_line
from carp.progress import bar, note
from carp.storage import atomically, cache_dir, digest

NUMBERBATCH = "https://conceptnet.s3.amazonaws.com/downloads/2019/numberbatch/numberbatch-en-19.08.txt.gz"


def as_term(name: str) -> str | None:
    """A word, a phrase or a ConceptNet URI as the graph spells it. Other languages' URIs have no term."""
    if name.startswith("/c/"):
        language, _, rest = name[3:].partition("/")
        return rest.partition("/")[0] if language == "en" else None
    return "_".join(name.lower().split()) or None


class Vectors:
    def __init__(self, terms: Sequence[str], matrix: np.ndarray) -> None:
        self.terms, self.matrix = terms, matrix
        self.places = {term: at for at, term in enumerate(terms)}

    def __contains__(self, term: object) -> bool:
        return term in self.places

    def unit(self, terms: Sequence[str]) -> np.ndarray:
        """The vectors of known terms, each of length one."""
        rows = np.asarray(self.matrix[[self.places[term] for term in terms]], np.float32)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    def write(self, path: Path) -> None:
        """In word2vec's text format, compressed if the name says so."""
        layout = " ".join(["%.5g"] * self.matrix.shape[1])
        with atomically(path) as draft, xopen(draft, "wt", encoding="utf-8", threads=0) as file:
            file.write("{} {}\n".format(*self.matrix.shape))
            file.writelines(
                f"{t} {layout % tuple(row.tolist())}\n" for t, row in zip(self.terms, self.matrix, strict=True)
            )


def load_vectors(file: str | os.PathLike[str] | None = None) -> Vectors:
    """The vectors in a file, or else ConceptNet Numberbatch, which is downloaded on first use."""
    if file is None:
        url = os.environ.get("CARP_NUMBERBATCH_URL", NUMBERBATCH)
        folder = cache_dir("vectors") / digest(url)
        if not folder.is_dir():
            _download(url, folder)
    else:
        path = Path(file).resolve()
        if not path.is_file():
            raise CarpError(f"{file} does not exist. --vectors takes a word2vec or GloVe text file.")
        folder = cache_dir("vectors") / digest(path, path.stat().st_size, path.stat().st_mtime_ns)
        if not folder.is_dir():
            _convert(path, folder)
    terms = (folder / "terms.txt").read_text(encoding="utf-8").split("\n")
    return Vectors(terms, np.memmap(folder / "matrix.f32", np.float32, "r").reshape(len(terms), -1))


def _download(url: str, folder: Path) -> None:
    import pooch

    note("Downloading ConceptNet Numberbatch, once (CC BY-SA 4.0).")
    pooch.get_logger().setLevel("WARNING")
    try:
        file = Path(pooch.retrieve(url, None, path=cache_dir("vectors"), progressbar=True))
        try:
            _convert(file, folder)
        finally:
            file.unlink()
    except (OSError, ValueError) as error:
        raise Unavailable(
            f"Could not get Numberbatch from {url} ({first_line(error)[:120]}). "
            "Pass --vectors FILE with a word2vec or GloVe text file."
        ) from error


def _convert(path: Path, folder: Path) -> None:
    """Where a term comes in several letter cases, the first one stays: these files are sorted by frequency."""
    terms: dict[str, None] = {}
    with atomically(folder) as draft:
        draft.mkdir()
        with (draft / "matrix.f32").open("wb") as matrix:
            for name, vector in _entries(path):
                if (term := as_term(name)) and term not in terms:
                    terms[term] = None
                    matrix.write(vector.tobytes())
        if not terms:
            raise CarpError(f"{path} holds no English word vectors. --vectors takes a word2vec or GloVe text file.")
        (draft / "terms.txt").write_text("\n".join(terms), encoding="utf-8")


def _entries(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    number = 1
    try:
        with _open(path) as file:
            first = file.readline()
            head = first.split()
            counted = len(head) == 2 and all(map(str.isdigit, head))
            width = int(head[1]) if counted else len(head) - 1
            with bar("Converting the vectors", int(head[0]) if counted else None, "word") as progress:
                for number, line in enumerate(file if counted else chain([first], file), 1 + counted):  # noqa: B007
                    if line.strip():
                        name, *values = line.rsplit(maxsplit=width)
                        if len(values) == width - 1 and line[0].isspace():
                            continue  # the vector of a space
                        if (
                            len(values) != width
                            or not width
                            or not np.isfinite(vector := np.array(values, np.float32)).all()
                        ):
                            raise ValueError(f"expected a word and {width or 'some'} numbers")
                        yield name, vector
                        progress.update()
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise CarpError(
            f"{path}, line {number}, is not a word vector ({first_line(error)}). "
            "--vectors takes a word2vec or GloVe file in text form."
        ) from error


def _open(path: Path) -> IO[str]:
    if path.suffix.lower() != ".zip":
        return xopen(path, "rt", encoding="utf-8-sig", errors="replace", threads=0)
    with zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise ValueError(f"the archive holds {', '.join(names)}; unpack the one to use")
        return io.TextIOWrapper(archive.open(names[0]), encoding="utf-8-sig", errors="replace")
