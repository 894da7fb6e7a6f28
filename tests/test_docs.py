"""The docs' examples run, with tiny models, a scripted server and small stand-ins for the files that they name."""

import gzip
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import uvicorn
from scripted import answer

import carp
from carp import settings
from carp.data.writers import write_table

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.S | re.M)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.fixture
def server(serve, tiny, tickets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve(
        lambda asked: (
            answer(asked, re.split("[,(]", asked.turns[0].rpartition("one of ")[2])[0]) if asked.text else "{}"
        )
    )
    small = {
        "lm": f"local/{tiny('llama')}",
        "encoder": tiny("bert"),
        "sentence_encoder": tiny("bert"),
        "masked_lm": tiny("bert"),
    }
    for name, preset in settings.PRESETS.items():
        monkeypatch.setitem(settings.PRESETS, name, preset | small | {"max_tokens": 8, "pool": 4})
    connect = carp.connect
    for home in ("carp", "carp.programs.asking", "carp.compiler.order"):
        monkeypatch.setattr(
            f"{home}.connect", lambda name, url=None: connect(name, server.url if "openai/" in name else url)
        )
    monkeypatch.setattr(uvicorn.Server, "run", lambda *args: None)

    table = [{"text": text, "label": label} for text, label in tickets]
    for name in ("tickets.csv", "tickets.xlsx", "mine.csv", "inbox.csv", "articles.csv"):
        write_table(name, table)
    shutil.copy(ROOT / "src/carp/data/tickets/test.csv", "checked.csv")
    Path("sst2").mkdir()
    rows = [json.dumps({"text": text, "label": ("negative", "positive")[n % 2]}) for n, (text, _) in enumerate(tickets)]
    for split, lines in {"train": rows[:20], "test": rows[20:24]}.items():
        Path(f"sst2/{split}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    monkeypatch.setenv("CARP_DATA_DIR", str(tmp_path))
    Path("glove.txt").write_text("parcel 1 0\ncard 0 1\n")
    Path("ours.csv").write_text("parcel,box\n")
    assertion = '/a/x\t/r/IsA\t/c/en/card\t/c/en/thing\t{"weight": 1}\n'
    Path("conceptnet-assertions-5.7.0.csv.gz").write_bytes(gzip.compress(assertion.encode()))
    yield server
    if ray := sys.modules.get("ray"):
        ray.shutdown()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, server, cli):
    text = page.read_text().replace("http://localhost:8080/v1", server.url).replace("--port 8000", "--port 0")
    if "runs/tickets" in text and page.name != "README.md":
        carp.compile(task="tickets", program="carp", lm="openai/gpt-4o-mini", votes=1, out="runs/tickets")
        text = text.replace('load("runs/tickets")', 'load("runs/tickets", lm="openai/gpt-4o-mini")')
    for language, code in BLOCK.findall(text):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, {"__name__": "example"})
        for line in code.splitlines() if language == "sh" else ():
            words = shlex.split(line.removeprefix("./run ").replace("python compile.py", "carp compile"), comments=True)
            if sys.version_info >= (3, 15) and {"--ray", "gepa"} & set(words):
                pytest.skip("Ray and gepa have no release for Python 3.15")
            if words != ["pytest"]:
                status, _, error = cli(*words[1:], *["--overwrite"] * (words[1] == "compile"))
                assert (words[0], status) == ("carp", 0), f"{line}: {error}"


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "Run: python docs/reference.py"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
