"""The two spreadsheets that people correct: the audit and the rationales."""

import pytest
from scripted import answer

import carp
from carp.data.sources import records
from carp.data.writers import write_table

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def read(path):
    return [record for _, record in records(path)]


def test_an_audit_ranks_wrong_labels_first_and_can_be_compiled_again(cli, tickets, tmp_path):
    table = [{"id": f"{n:03}", "Message": text, "Category": label} for n, (text, label) in enumerate(tickets)]
    wrong = next(row for row in table if "parcel" in row["Message"] and row["Category"] == "delivery")
    wrong["Category"] = "billing"
    write_table(tmp_path / "in.csv", [*table, wrong | {"id": "copy"}, {"id": "x", "Message": "Hello", "Category": ""}])
    assert cli("audit", tmp_path / "in.csv", "--out", tmp_path / "out.xlsx", "--encoder", MINILM)[0] == 0
    ranked = read(tmp_path / "out.xlsx")
    assert {(row["id"], row["suggested_label"]) for row in ranked[:2]} == {
        (wrong["id"], "delivery"),
        ("copy", "delivery"),
    }
    assert ranked[0]["clues"]
    assert "[delivery]" in ranked[0]["precedents"]
    assert (len(ranked), ranked[-1]["id"]) == (len(table) + 2, "x")
    assert len(carp.compile(train=tmp_path / "out.xlsx", program="encoder", encoder=MINILM).question.labels) == 5


@pytest.fixture
def exported(cli, serve, tickets, tmp_path):
    gold = dict(tickets)
    server = serve(lambda asked: answer(asked, gold.get(asked.text, "billing")))
    carp.compile(train=tickets, program="carp", retriever="random", votes=1, out=tmp_path / "p", **server.lm)
    assert cli("rationales", "export", tmp_path / "p", "--out", tmp_path / "demos.csv")[0] == 0

    def take_back(rows):
        write_table(tmp_path / "demos.csv", rows)
        return cli("rationales", "import", tmp_path / "p", tmp_path / "demos.csv", "--api-base", server.url)

    return read(tmp_path / "demos.csv"), take_back, server


def test_edited_rationales_reach_the_prompt_and_calibration_follows(exported, tmp_path):
    rows, take_back, server = exported
    before = carp.load(tmp_path / "p", api_base=server.url)(text="anything")
    server.script = lambda asked: answer(asked, "billing")
    assert take_back([row | {"reasoning": "- As Ann says."} for row in rows[:3]])[0] == 0
    after = carp.load(tmp_path / "p", api_base=server.url)(text="anything")
    assert server.requests[-1].prompt.count("REASONING: - As Ann says.") == len(server.requests[-1].demos) == 3
    assert after.calibrated
    assert after.confidence < 0.5 < before.confidence


@pytest.mark.parametrize(
    ("edit", "message"), [({"id": "x"}, "no demo"), ({"label": "x"}, "label 'x'"), ({"clues": ""}, "lacks clues")]
)
def test_a_bad_edit_names_its_row_and_changes_nothing(exported, tmp_path, edit, message):
    rows, take_back, _ = exported
    pool = (tmp_path / "p" / "pool.jsonl").read_bytes()
    code, _, error = take_back([rows[0], rows[1] | edit])
    assert (code, "row 3" in error, message in error) == (2, True, True)
    assert (tmp_path / "p" / "pool.jsonl").read_bytes() == pool
