"""A program in scikit-learn, in a user's DSPy module, and from the Hub."""

import asyncio
import pickle

import dspy
import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from scripted import answer
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import carp


@pytest.fixture
def estimator(tiny):
    return carp.CarpClassifier(program="encoder", encoder=tiny("bert"), options={"training": {"epochs": 1}})


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
        "check_estimators_unfitted",
        "check_requires_y_none",
    ],
)
def test_scikit_learns_checks_that_need_no_numeric_features(estimator, check):
    getattr(estimator_checks, check)("CarpClassifier", estimator)


@pytest.mark.parametrize(
    "wrap", [list, np.array, pd.Series, lambda x: np.array(x)[:, None], lambda x: pd.DataFrame({"a": x})]
)
def test_any_container_of_texts_and_labels(estimator, wrap):
    texts, labels = ["stripes", "hooves", "pips"], [9, 9, 2]
    estimator.fit(wrap(texts), wrap(labels))
    assert estimator.classes_.tolist() == [2, 9]
    assert (
        estimator.predict(wrap(texts)).tolist()
        == estimator.classes_[estimator.predict_proba(texts).argmax(1)].tolist()
        == labels
    )


def test_pipelines_searches_and_pickles(estimator, tickets):
    texts, labels = map(np.array, zip(*tickets[:25], strict=True))
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), estimator)
    assert np.isfinite(cross_val_score(pipeline, texts, labels, cv=2, scoring="neg_log_loss")).all()
    best = GridSearchCV(estimator, {"seed": [0, 1]}, cv=2, error_score="raise").fit(texts, labels).best_estimator_
    assert pickle.loads(pickle.dumps(best)).predict_proba(texts) == pytest.approx(best.predict_proba(texts), abs=1e-4)
    assert (best.predict([""]).tolist(), best.score([""], labels[:1])) == ([None], 0)
    with pytest.raises(NotFittedError):
        clone(best).predict(texts)
    with pytest.raises(ValueError, match="sequence of raw texts"):
        best.predict("one text")


class Triage(dspy.Module):
    def __init__(self, classify):
        super().__init__()
        self.classify = classify

    def forward(self, text):
        return self.classify(text=text)


def test_a_program_inside_a_users_module(serve, tiny, tickets, tmp_path):
    class Calls(dspy.utils.BaseCallback):
        count = 0

        def on_lm_start(self, call_id, instance, inputs):
            Calls.count += 1

    server, settings = serve(lambda asked: answer(asked, "billing")), dict(dspy.settings.config)
    carp.compile(train=tickets, program="carp", encoder=tiny("bert"), votes=1, out=tmp_path / "p", **server.lm)
    first, second = (Triage(carp.load(tmp_path / "p", api_base=server.url)) for _ in range(2))
    copy = first.deepcopy()
    copy.predictors()[0].signature = copy.predictors()[0].signature.with_instructions("Be brief.")
    assert copy.classify.classifier.retriever.rows is first.classify.classifier.retriever.rows
    copy.save(tmp_path / "state.json")
    second.load(tmp_path / "state.json")
    with dspy.context(callbacks=[Calls()], track_usage=True):
        assert second(text="New text").get_lm_usage()["hosted_vllm/scripted"]["prompt_tokens"] == 10
    assert (server.requests[-1].turns[0][:9], Calls.count) == ("Be brief.", 1)
    assert asyncio.run(first.classify.acall(text="New text")).label == "billing"
    assert server.requests[-1].turns[0][:9] != "Be brief."
    assert {key: value for key, value in dspy.settings.config.items() if key != "trace"}.items() <= settings.items()


def test_a_hub_program_has_a_card_and_sends_no_text_unasked(tickets, tmp_path, monkeypatch):
    options = {"program": "vanilla", "retriever": "random", "calibration_rows": 0, "lm": "openai/gpt-4o-mini"}
    carp.compile(train=tickets, out=tmp_path / "p", **options)
    card = huggingface_hub.ModelCard.load(tmp_path / "p" / "README.md")
    assert card.data.pipeline_tag == "text-classification"
    assert all(part in card.text for part in ("billing", "holds training texts", "carp.load"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **options: tmp_path / "p")
    with pytest.raises(carp.CarpError, match="would send your texts"):
        carp.load("acme/tickets").get_lm()
    assert carp.load("acme/tickets", lm="openai/gpt-4o-mini").get_lm().model == "openai/gpt-4o-mini"


def test_loading_runs_none_of_a_folders_code(tiny, tickets, tmp_path):
    carp.compile(train=tickets[:10], program="encoder", encoder=tiny("bert"), out=tmp_path / "p")
    (tmp_path / "p/encoder/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "p/encoder/config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}'
    )
    with pytest.raises(carp.CarpError):
        carp.load(tmp_path / "p")
    assert not (tmp_path / "ran").exists()
