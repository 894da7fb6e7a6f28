"""Program folders."""

import json
import shutil
import subprocess
import sys

import dspy
import pytest
from scripted import answer

import carp

TEXTS = ["Where is my parcel?", "I was charged twice", "The app crashes"]


@pytest.mark.parametrize("kind", ["carp", "encoder"])
def test_a_moved_folder_gives_the_same_answers_in_a_new_process(tiny, tickets, tmp_path, kind):
    models = {"encoder": tiny("bert"), "lm": f"local/{tiny('llama')}"}
    program = carp.compile(train=tickets[:25], program=kind, max_tokens=12, out=tmp_path / "first", **models)
    moved = shutil.move(tmp_path / "first", tmp_path / "second")
    code = (
        f"import carp, json; print(json.dumps([p.probabilities for p in carp.load({str(moved)!r}).predict({TEXTS})]))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    assert json.loads(output) == [pytest.approx(p.probabilities, abs=1e-4) for p in program.predict(TEXTS)]
    for file in (file for file in moved.rglob("*") if file.is_file()):
        assert file.suffix in (".json", ".jsonl", ".safetensors", ".html", ".md")
        assert str(tmp_path.parent).encode() not in file.read_bytes()


def test_a_folder_holds_no_key_and_no_address(scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("CARP_API_KEY", "sk-secret")
    program, server = scripted(lambda asked: "LABEL: yes")
    program.save(tmp_path / "program")
    saved = b"".join(file.read_bytes() for file in (tmp_path / "program").iterdir())
    assert b"sk-secret" not in saved
    assert b"127.0.0.1" not in saved
    with pytest.raises(carp.CarpError, match="--api-base"):
        carp.load(tmp_path / "program")(text="anything")
    assert carp.load(tmp_path / "program", api_base=server.url)(text="anything").label == "yes"
    assert server.requests[0].headers["Authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize("labels", [[3, 1, 2], ["退款", "Rückgabe"], [True, False], ["007", "NA", "None"], [0.5, 2.0]])
def test_labels_keep_their_type_spelling_and_order(scripted, tmp_path, labels):
    program, server = scripted(lambda asked: f"LABEL: {labels[1]}", labels)
    program.save(tmp_path / "program")
    prediction = carp.load(tmp_path / "program", api_base=server.url)(text="anything")
    assert repr((prediction.label, list(prediction.probabilities))) == repr((labels[1], labels))


def test_probabilities_follow_the_sorted_classes_after_loading(tiny, tmp_path):
    rows = [("stripes", "zebra"), ("hooves", "zebra"), ("pips", "apple")]
    carp.compile(train=rows, program="encoder", encoder=tiny("bert"), out=tmp_path / "program")
    prediction = carp.load(tmp_path / "program")(text="pips")
    assert (prediction.label, list(prediction.probabilities)) == ("apple", ["apple", "zebra"])


def test_nothing_is_overwritten_unasked(scripted, tmp_path):
    program, _ = scripted(lambda asked: "LABEL: yes")
    program.save(tmp_path / "program")
    with pytest.raises(carp.CarpError, match="--overwrite"):
        program.save(tmp_path / "program")
    program.save(tmp_path / "program", overwrite=True)
    (tmp_path / "program" / "mine.csv").touch()
    with pytest.raises(carp.CarpError, match=r"other files.*mine\.csv"):
        program.save(tmp_path / "program", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["program"]


def test_a_failed_save_leaves_the_old_folder(scripted, tmp_path):
    program, _ = scripted(lambda asked: "LABEL: yes")
    program.save(tmp_path / "program")
    program.predictors()[0].demos = [{"text": object()}]
    with pytest.raises(TypeError):
        program.save(tmp_path / "program", overwrite=True)
    assert carp.load(tmp_path / "program").predictors()[0].demos == []
    assert [path.name for path in tmp_path.iterdir()] == ["program"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("program.json", '{"format": 99}', "Upgrade"),
        ("program.json", "{", "damaged"),
        ("arrays.safetensors", "", "damaged"),
        ("rows.jsonl", "", "damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_a_clear_error(serve, tickets, tmp_path, file, content, message):
    server = serve(lambda asked: answer(asked, "billing"))
    carp.compile(train=tickets[:10], program="vanilla", retriever="random", out=tmp_path / "program", **server.lm)
    (tmp_path / "program" / file).write_text(content)
    with pytest.raises(carp.CarpError, match=message):
        carp.load(tmp_path / "program")


@pytest.mark.parametrize("how", ["environment", "engine"])
def test_a_private_lm_never_comes_back_as_the_public_one_of_its_name(tmp_path, monkeypatch, how):
    class Engine:
        def complete(self, request):
            raise AssertionError("no row is classified")

    if how == "environment":
        monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    lm = "openai/gpt-4o-mini" if how == "environment" else dspy.LM("openai/gpt-4o-mini", engine=Engine())
    carp.compile(labels=["a", "b"], program="vanilla", lm=lm, out=tmp_path / "program")
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    with pytest.raises(carp.CarpError, match="--api-base"):
        carp.load(tmp_path / "program").get_lm()
