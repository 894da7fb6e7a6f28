"""The concept method, against its equations computed by hand."""

import numpy as np
import pytest
import transformers
from scipy.special import softmax

import carp
from carp.data import Labels
from carp.knowledge.keywords import MaskedLM
from carp.knowledge.space import ConceptSpace
from carp.knowledge.vectors import Vectors, load_vectors

TEMPLATE = "{text} This is about {mask}."


@pytest.fixture(scope="module")
def vectors(tiny, tmp_path_factory):
    terms = sorted({term for term in MaskedLM(tiny("bert"), 64).terms if term.isalpha()})
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    Vectors(terms, np.random.default_rng(0).standard_normal((len(terms), 8))).write(path)
    return path


@pytest.fixture
def concepts(tiny, vectors):
    def build(**options):
        models = {"masked_lm": tiny("bert"), "encoder": tiny("bert"), "vectors": vectors}
        usual = {"labels": ["parcel", "invoice", "app"], "templates": [TEMPLATE], "preset": "paper", **models}
        return carp.compile(program="concepts", **usual | options)

    return build


@pytest.mark.parametrize("weighing", ["similarity", "probability"])
def test_the_scores_follow_equations_1_2_and_4(concepts, tiny, vectors, weighing, full_precision):
    program, text = concepts(keyword_weights=weighing), "Where is my order?"
    fill_mask = transformers.pipeline("fill-mask", tiny("bert"), top_k=50)
    fillers = fill_mask(f"{text} This is about <mask>.")
    words = ["_".join(filler["token_str"].lower().split()) for filler in fillers]
    embed = program.classifier.encoder.embed
    weights = np.exp(embed([f"This is about {word}." for word in words]) @ embed([text])[0])
    if weighing == "probability":
        weights = [filler["score"] for filler in fillers]
    space = load_vectors(vectors)
    concept = sum(weight * space.unit([word])[0] for word, weight in zip(words, weights, strict=True) if word in space)
    cosines = space.unit(["parcel", "invoice", "app"]) @ concept / np.linalg.norm(concept)

    prediction = program(text=text)
    assert list(prediction.probabilities.values()) == pytest.approx(softmax(20 * cosines), abs=2e-3)
    assert prediction.unknown_keywords == len({word for word in words if word not in space})
    assert (prediction.decided_by, prediction.clues) == ("concepts", list(prediction.keywords)[:8])


@pytest.mark.parametrize("template", [TEMPLATE, "{mask}: {text}"])
@pytest.mark.parametrize("text", ["word " * 50_000, "a <mask> and a {mask} </s>", "\u200b"])
def test_the_templates_mask_is_the_only_one_and_survives(tiny, template, text):
    model = MaskedLM(tiny("bert"), 1000)
    [ids] = model._prompts([text], template)
    assert (ids.count(model.tokenizer.mask_token_id), ids.count(model.tokenizer.eos_token_id)) == (1, 1)
    assert len(ids) <= 512


def test_a_text_without_a_known_keyword_gets_no_label(concepts, tmp_path):
    (tmp_path / "few.txt").write_text("zzyzx 1 0\nqwertz 0 1\n")
    prediction = concepts(labels=["zzyzx", "qwertz"], vectors=tmp_path / "few.txt")(text="Where is my order?")
    assert (prediction.label, prediction.status) == (None, "error")
    assert prediction.unknown_keywords > 0


def test_labels_in_any_spelling_find_their_words():
    terms = ["sci", "tech", "mean", "transportation", "card", "not", "working", "ice_cream", "ice", "sport", "money"]
    labels = Labels.named(["Sci/Tech", "MeanOfTransportation", "card_not_working", "Ice cream", "Sports", "x1", "x2"])
    labels = labels.explained({"x1": ["money"], "x2": "about the sport"})
    space = ConceptSpace.cut_from(Vectors(terms, np.eye(len(terms))), terms, labels)
    used = [[terms[at] for at in np.flatnonzero(vector)] for vector in space.labels]
    assert used == [terms[:2], terms[2:4], terms[4:7], ["ice_cream"], ["sport"], ["money"], ["sport"]]


def test_a_label_without_a_vector_is_named(concepts):
    with pytest.raises(carp.CarpError, match=r"'zzyzx'.*--synonyms"):
        concepts(labels=["parcel", "zzyzx"])


def test_a_model_without_a_masked_lm_head_is_refused(concepts, tiny, tmp_path):
    transformers.AutoModel.from_pretrained(tiny("bert")).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny("bert")).save_pretrained(tmp_path)
    with pytest.raises(carp.CarpError, match="--masked-lm"):
        concepts(masked_lm=str(tmp_path))(text="anything")


def test_each_template_is_scored_alone_too(concepts, tickets):
    test = [(text, "parcel") for text, _ in tickets[:10]]
    templates = [TEMPLATE, "{mask}: {text}"]
    spread = concepts(templates=templates, test=test).findings.metrics.templates
    alone = [concepts(templates=[template], test=test).findings.metrics.accuracy for template in templates]
    assert (list(spread.accuracy.values()), spread.mean, spread.deviation) == (
        alone,
        np.mean(alone),
        pytest.approx(np.std(alone)),
    )


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_it_saves_and_loads_and_only_the_paper_ignores_unlabelled_text(concepts, tickets, tmp_path, preset):
    texts = [text for text, _ in tickets]
    program = concepts(preset=preset, unlabelled=texts, out=tmp_path / "program")
    loaded = carp.load(tmp_path / "program")
    assert bool(loaded.classifier.calibration.bias) == (preset == "fast")
    for before, after in zip(program.predict(texts[:5]), loaded.predict(texts[:5]), strict=True):
        assert after.probabilities == pytest.approx(before.probabilities, abs=0.02)
        assert set(after.keywords) == set(before.keywords)
