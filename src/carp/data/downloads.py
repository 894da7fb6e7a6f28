"""Fetch the public benchmarks through `datasets`, which caches them."""

from collections.abc import Sequence

from carp.data.task import Row

# The papers' splits of MR, R8 and R52. Their repository has no licence, so they are never redistributed.
TEXT_GCN = "https://raw.githubusercontent.com/yao8839836/text_gcn/962223652e9bb164ac2d83cd09fc7b8845ce860b/data"


def hub(
    path: str, config: str | None = None, text: str = "text", label: str = "label", names: Sequence[str] = ()
) -> dict[str, list[Row]]:
    """A data set with numbered classes, named by `names` or else by the data set itself."""
    import datasets

    splits = {}
    for split, rows in datasets.load_dataset(path, config).items():
        classes = names or rows.features[label].names
        pairs = zip(rows[text][:], rows[label][:], strict=True)
        splits["dev" if split == "validation" else split] = [Row(t.strip(), classes[at]) for t, at in pairs]
    return splits


def reuters(name: str) -> dict[str, list[Row]]:
    def rows(split: str) -> list[Row]:
        cells = (line.split("\t", 1) for line in _lines(f"{name}/{split}.txt"))
        return [Row(text, label) for label, text in cells]

    return {split: rows(split) for split in ("train", "test")}


def movie_reviews() -> dict[str, list[Row]]:
    def rows(split: str) -> list[Row]:
        pairs = zip(_lines(f"mr/text_{split}.txt"), _lines(f"mr/label_{split}.txt"), strict=True)
        return [Row(text, ("negative", "positive")[int(label)]) for text, label in pairs]

    return {split: rows(split) for split in ("train", "test")}


def _lines(file: str) -> list[str]:
    import datasets

    rows = datasets.load_dataset("text", data_files=f"{TEXT_GCN}/{file}", encoding="cp1252", split="train")
    return [line.strip() for line in rows["text"][:] if line.strip()]
