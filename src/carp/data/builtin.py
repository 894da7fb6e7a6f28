"""The built-in tasks: their questions, and where their rows come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from carp.data import downloads
from carp.data.labels import Label, Labels, Value, spell_out
from carp.data.sources import labelled_rows
from carp.data.task import Question, Row
from carp.errors import CarpError, first_line

SPLITS = ("train", "dev", "test")


@dataclass(frozen=True)
class Builtin:
    description: str
    fetch: Callable[[], dict[str, list[Row]]]
    wordings: Mapping[Value, str] = field(default_factory=dict)
    synonyms: Mapping[Value, tuple[str, ...]] = field(default_factory=dict)
    templates: tuple[str, ...] = ()
    out_of_scope: Value | None = None

    def question(self, labels: Labels) -> Question:
        classes = tuple(
            Label(
                value=label.value,
                wording=self.wordings.get(label.value, label.wording),
                synonyms=self.synonyms.get(label.value, ()),
            )
            for label in labels.classes
        )
        return Question(labels=Labels(classes=classes), description=self.description, templates=self.templates)


def _sentiment(subject: str, fetch: Callable[[], dict[str, list[Row]]]) -> Builtin:
    """The templates and label words are PET's, which the concept paper takes through AdaPrompt."""
    return Builtin(
        f"Classify the sentiment of a {subject} review.",
        fetch,
        synonyms={"negative": ("bad",), "positive": ("good",)},
        templates=(
            "{text} All in all, it was {mask}.",
            "It was {mask}. {text}",
            "Just {mask}! {text}",
            f"{{text}} In summary, the {subject} is {{mask}}.",
        ),
    )


def _tickets() -> dict[str, list[Row]]:
    folder = Path(__file__).parent / "tickets"
    return {split: labelled_rows(folder / f"{split}.csv")[0] for split in ("train", "test")}


# Reuters topic codes that are not plain words.
REUTERS: dict[Value, str] = {
    "acq": "acquisitions",
    "alum": "aluminium",
    "bop": "balance of payments",
    "cpi": "consumer price index",
    "cpu": "capacity utilisation",
    "crude": "crude oil",
    "dlr": "U.S. dollar",
    "earn": "earnings",
    "fuel": "fuel oil",
    "gas": "gasoline",
    "gnp": "gross national product",
    "heat": "heating oil",
    "housing": "housing starts",
    "income": "personal income",
    "instal-debt": "instalment debt",
    "interest": "interest rates",
    "ipi": "industrial production index",
    "iron-steel": "iron and steel",
    "jet": "jet fuel",
    "jobs": "unemployment",
    "lei": "leading economic indicators",
    "meal-feed": "meal feed",
    "money-fx": "foreign exchange",
    "money-supply": "money supply",
    "nat-gas": "natural gas",
    "pet-chem": "petrochemicals",
    "retail": "retail sales",
    "ship": "shipping",
    "strategic-metal": "strategic metals",
    "veg-oil": "vegetable oil",
    "wpi": "wholesale price index",
}
NEWSWIRE = "Classify the topic of a financial news story."
POLARITY = ["negative", "positive"]
DBPEDIA = [
    *("Company", "EducationalInstitution", "Artist", "Athlete", "OfficeHolder", "MeanOfTransportation"),
    *("Building", "NaturalPlace", "Village", "Animal", "Plant", "Album", "Film", "WrittenWork"),
]

TASKS = {
    "tickets": Builtin("Classify what a customer's support ticket is about.", _tickets),
    "sst2": _sentiment("movie", lambda: downloads.hub("SetFit/sst2", names=POLARITY)),
    "mr": _sentiment("movie", downloads.movie_reviews),
    "yelp": _sentiment("restaurant", lambda: downloads.hub("fancyzhx/yelp_polarity", names=POLARITY)),
    "r8": Builtin(NEWSWIRE, lambda: downloads.reuters("R8"), REUTERS),
    "r52": Builtin(NEWSWIRE, lambda: downloads.reuters("R52"), REUTERS),
    "agnews": Builtin(
        "Classify the topic of a news article.",
        lambda: downloads.hub("fancyzhx/ag_news"),
        {"World": "world", "Sports": "sports", "Business": "business", "Sci/Tech": "science and technology"},
        synonyms={"World": ("politics",), "Sci/Tech": ("technology",)},
        templates=(
            "{text} This topic is about {mask}.",
            "{mask} News: {text}",
            "[Category: {mask}] {text}",
        ),
    ),
    "dbpedia": Builtin(
        "Classify what an encyclopedia entry describes.",
        lambda: downloads.hub("fancyzhx/dbpedia_14", text="content", names=DBPEDIA),
        {name: spell_out(name).lower().replace("mean of", "means of") for name in DBPEDIA},
        synonyms={
            "EducationalInstitution": ("school",),
            "OfficeHolder": ("politics",),
            "MeanOfTransportation": ("transportation", "vehicle"),
            "NaturalPlace": ("river",),
            "WrittenWork": ("book",),
        },
        templates=("Introduction to the {mask}. {text}", "Description of the {mask}. {text}"),
    ),
    "banking77": Builtin(
        "Classify the intent of a bank customer's message.", lambda: downloads.hub("legacy-datasets/banking77")
    ),
    "clinc150": Builtin(
        "Classify the intent of a request to a virtual assistant.",
        lambda: downloads.hub("clinc/clinc_oos", config="plus", label="intent"),
        out_of_scope="oos",
    ),
}


def builtin_rows(name: str, data_dir: Path | None) -> dict[str, list[Row]]:
    """The splits of a built-in task, from `data_dir/NAME/SPLIT.jsonl.gz` if given, else from its source."""
    if name not in TASKS:
        raise CarpError(f"There is no built-in task {name!r}. Choose from {', '.join(TASKS)}, or use --train.")
    if data_dir and name != "tickets":
        files = {split: data_dir / name / f"{split}.jsonl.gz" for split in SPLITS}
        if not files["train"].is_file():
            raise CarpError(f"{files['train']} does not exist. Check --data-dir or CARP_DATA_DIR.")
        return {split: labelled_rows(file)[0] for split, file in files.items() if file.is_file()}
    try:
        return TASKS[name].fetch()
    except Exception as error:  # datasets and its HTTP client share no base class for "unreachable"
        raise CarpError(
            f"Could not download {name} ({first_line(error)}). Connect to the internet, or pass --data-dir DIR "
            f"where DIR/{name}/ holds train.jsonl.gz and test.jsonl.gz with the keys text and label. "
            "--task tickets needs no data set."
        ) from error
