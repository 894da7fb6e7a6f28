"""Pull word vectors towards their neighbours in a knowledge graph (equation 3 of the concept paper)."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from carp.data.readers import open_text
from carp.errors import CarpError
from carp.knowledge.vectors import Vectors, as_term, load_vectors
from carp.progress import bar
from carp.storage import check_new_file

Edge = tuple[str, str, str]
"""Head, relation and tail."""

ORDINARY = 0.5
RELATIONS = {
    **dict.fromkeys(("synonym", "formof", "similarto", "definedas", "isa", "instanceof", "derivedfrom"), 1.0),
    **dict.fromkeys(("atlocation", "etymologicallyrelatedto", "etymologicallyderivedfrom"), 0.2),
    **dict.fromkeys(("antonym", "distinctfrom", "externalurl"), 0.0),
    **dict.fromkeys(("notdesires", "notcapableof", "nothasproperty", "notusedfor", "notisa", "nothasa"), 0.0),
}
"""λ for each relation; any other has `ORDINARY`. The paper gives no values. Opposites must not attract."""
ITERATIONS = 100
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Retrofitted:
    vectors: Vectors
    objective: list[float]
    """Equation 3 before the first iteration and after each."""
    edges: int


def retrofit(
    vectors: Vectors, edges: Iterable[Edge], relations: Mapping[str, float] | None = None, eta: float = 1.0
) -> Retrofitted:
    """Minimise Σ λ ‖vᵢ - vⱼ‖² over the edges plus Σ ηᵢ ‖vᵢ - v̂ᵢ‖² over the terms, by Jacobi iteration.

    ηᵢ is `eta` times the weight of the term's edges, as in Faruqui et al., so that a hub is not washed out. A
    term that only the graph knows has ηᵢ = 0, and gets its vector from its neighbours.
    """
    weights = RELATIONS | {name.lower(): weight for name, weight in (relations or {}).items()}
    if eta <= 0 or min(weights.values()) < 0:
        raise CarpError("--eta must be above zero, and no relation's weight may be below zero.")
    places, links = dict(vectors.places), {}
    for head, relation, tail in edges:
        if head != tail and (weight := weights.get(relation.lower(), ORDINARY)):
            links[places.setdefault(head, len(places)), places.setdefault(tail, len(places)), relation] = weight
    ends = np.array([link[:2] for link in links], dtype=np.int32).reshape(-1, 2).T
    graph = sparse.csr_array((list(links.values()), tuple(ends)), shape=(len(places),) * 2, dtype=np.float32)
    graph = graph + graph.T

    known = np.arange(len(places)) < len(vectors.terms)
    _, parts = connected_components(graph, directed=False)
    reached = np.isin(parts, parts[known])
    graph, known = graph[reached][:, reached], known[reached]
    if not graph.nnz:
        raise CarpError("No edge touches a word that has a vector. Check that both files are in one language.")

    degree = graph.sum(1)[:, None]
    anchor = eta * np.where(degree > 0, degree, 1) * known[:, None]
    original = np.zeros((len(known), vectors.matrix.shape[1]), np.float32)
    original[known] = vectors.matrix
    current, objective = original, []
    with bar("Retrofitting", ITERATIONS, "iteration") as progress:
        for _ in range(ITERATIONS):
            pull = graph @ current
            gap = (current * (degree * current - pull)).sum(dtype=float)
            objective.append(float(gap + (anchor * (current - original) ** 2).sum(dtype=float)))
            if len(objective) > 1 and objective[-2] - objective[-1] <= TOLERANCE * objective[0]:
                break
            current = (pull + anchor * original) / (degree + anchor)
            progress.update()
    terms = [term for term, kept in zip(places, reached, strict=True) if kept]
    return Retrofitted(Vectors(terms, current), objective, len(links))


def retrofit_files(
    vectors: Path, edges: Iterable[Path], out: Path, relations: Mapping[str, float], eta: float, overwrite: bool
) -> Retrofitted:
    check_new_file(out, overwrite)
    result = retrofit(load_vectors(vectors), chain.from_iterable(map(read_edges, edges)), relations, eta)
    result.vectors.write(out)
    return result


def read_edges(path: Path) -> Iterator[Edge]:
    """The English edges of ConceptNet's assertions file, or of a list of `head, tail` or `head, relation, tail`.

    A list has tabs, commas, semicolons or spaces between its columns, and may have a header that names them.
    """
    with open_text(path) as file:
        first = next((line for line in file if line.strip()), "")
        separator = "\t" if "\t" in first else next((mark for mark in ",;" if mark in first), " ")
        assertions = first.startswith("/a/")
        rows = csv.reader(chain([first], file), delimiter=separator, quotechar=None if assertions else '"')
        start = next(rows, [])
        names = [name.strip().lower() for name in start]
        headed = "head" in names and "tail" in names
        if headed:
            columns = [names.index(name) if name in names else None for name in ("head", "relation", "tail")]
        else:
            columns = [2, 1, 3] if assertions else [0, None, 1] if len(start) == 2 else [0, 1, 2]
        needed = max(column or 0 for column in columns)
        for cells in rows if headed else chain([start], rows):
            if not "".join(cells).strip():
                continue
            if len(cells) <= needed:
                raise CarpError(f"{path}, line {rows.line_num}, is not an edge: write head, relation, tail.")
            head, relation, tail = ("RelatedTo" if at is None else cells[at].strip() for at in columns)
            if (start_term := as_term(head)) and (end_term := as_term(tail)):
                yield start_term, relation.removeprefix("/r/"), end_term
