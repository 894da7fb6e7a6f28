"""Reading, downloading and retrofitting word vectors."""

import functools
import gzip
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carp import CarpError
from carp.knowledge.retrofit import read_edges, retrofit
from carp.knowledge.vectors import Vectors, load_vectors

GLOVE = "cat 1 0\nice_cream 0 2\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("word2vec.vec", f"2 2\n{GLOVE}".replace("\n", " \r\n").encode("utf-8-sig")),
        ("cased.txt.gz", gzip.compress(b"Cat 1 0\ncat 9 9\nice cream 0 2\n\n")),
        ("multilingual.txt", b"3 2\n/c/en/cat 1 0\n/c/fr/chat 5 5\n/c/en/ice_cream 0 2\n"),
        ("glove.zip", None),
    ],
)
def test_vectors_read_alike_in_every_form(tmp_path, name, content):
    if content:
        (tmp_path / name).write_bytes(content)
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("glove.txt", GLOVE)
    vectors = load_vectors(tmp_path / name)
    assert (vectors.terms, vectors.matrix.tolist()) == (["cat", "ice_cream"], [[1, 0], [0, 2]])
    assert isinstance(vectors.matrix, np.memmap)


@pytest.mark.parametrize(
    ("content", "message"), [("cat 1 0\ndog 1\n", "line 2"), ("cat 1 nan\n", "line 1"), ("", "no English")]
)
def test_a_bad_file_of_vectors_names_its_fault(tmp_path, content, message):
    (tmp_path / "bad.txt").write_text(content)
    with pytest.raises(CarpError, match=message):
        load_vectors(tmp_path / "bad.txt")


@pytest.fixture
def site(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_numberbatch_is_downloaded_once_and_a_failure_names_the_flag(site, tmp_path, monkeypatch):
    monkeypatch.setenv("CARP_NUMBERBATCH_URL", f"{site}/numberbatch.txt.gz")
    file = tmp_path / "numberbatch.txt.gz"
    whole = gzip.compress(f"2 2\n{GLOVE}".encode())
    with pytest.raises(CarpError, match=r"404.*--vectors"):
        load_vectors()
    file.write_bytes(whole[:-10])
    with pytest.raises(CarpError, match="--vectors"):
        load_vectors()
    file.write_bytes(whole)
    assert "cat" in load_vectors()
    file.unlink()
    assert "cat" in load_vectors()


@given(st.integers(0, 1000), st.floats(0.3, 3))
def test_the_objective_falls_to_the_closed_form_optimum(seed, eta):
    rng = np.random.default_rng(seed)
    terms, weights = list("abcdef"), {"IsA": 1.0, "RelatedTo": 0.25}
    original = np.vstack([rng.standard_normal((5, 3)), np.zeros(3)])  # "f" is in the graph alone
    edges = {("a", "IsA", "f"), *((rng.choice(terms), rng.choice(list(weights)), rng.choice(terms)) for _ in range(8))}
    laplacian = np.zeros((6, 6))
    for head, relation, tail in edges:
        gap = np.eye(6)[terms.index(head)] - np.eye(6)[terms.index(tail)]
        laplacian += weights[relation] * np.outer(gap, gap)
    degree = laplacian.diagonal()
    anchor = np.diag(eta * np.where(degree > 0, degree, 1) * [1, 1, 1, 1, 1, 0])
    best = np.linalg.solve(laplacian + anchor, anchor @ original)
    least = np.trace(best.T @ laplacian @ best + (best - original).T @ anchor @ (best - original))

    result = retrofit(Vectors(terms[:5], original[:5]), sorted(edges), weights, eta)
    assert (np.diff(result.objective) < 1e-5).all()
    assert result.objective[-1] == pytest.approx(least, rel=1e-3, abs=1e-3)
    assert result.vectors.matrix == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize(
    "content",
    [
        "ice cream\tIsA\tdessert\n",
        "Weight;Tail;Relation;Head\n1;Dessert;IsA;ice_cream\n\n",
        '/a/[x]\t/r/IsA\t/c/en/ice_cream/n\t/c/en/dessert\t{"weight": 1, "s": "\\""}\n'
        "/a/[y]\t/r/IsA\t/c/fr/glace\t/c/en/dessert\t{}\n",
    ],
)
def test_edges_read_alike_in_every_form(tmp_path, content):
    (tmp_path / "edges.gz").write_bytes(gzip.compress(content.encode()))
    assert list(read_edges(tmp_path / "edges.gz")) == [("ice_cream", "IsA", "dessert")]


def test_a_users_own_edges_give_new_words_vectors(cli, tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    (tmp_path / "general.tsv").write_text("cat\tAntonym\tice_cream\nisland\tIsA\tnowhere\n")
    (tmp_path / "own.csv").write_text("moggy,cat\n")
    edges = ["--edges", tmp_path / "general.tsv", "--edges", tmp_path / "own.csv"]
    assert cli("retrofit", "--vectors", tmp_path / "glove.txt", *edges, "--out", tmp_path / "out.txt.gz")[0] == 0
    vectors = load_vectors(tmp_path / "out.txt.gz")
    assert vectors.terms == ["cat", "ice_cream", "moggy"]
    assert vectors.matrix == pytest.approx(np.array([[1, 0], [0, 2], [1, 0]]), abs=0.01)
