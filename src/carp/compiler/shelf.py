"""Fine-tuned encoders and their vectors, kept in a folder so that the cells of an experiment share them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from safetensors.numpy import load_file, save_file

from carp.retrievers import Encoder, Head
from carp.storage import atomically, digest


@dataclass
class Shelf:
    """Without a folder it keeps nothing."""

    folder: Path | None = None

    def __post_init__(self) -> None:
        self.names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        """What each encoder was made from."""

    def finetuned(
        self, start: Encoder, recipe: Sequence[object], train: Callable[[], tuple[Encoder, Head]]
    ) -> tuple[Encoder, Head]:
        if not self.folder:
            return train()
        place = self.folder / digest(self.names[start], start.reading, *recipe)
        if not place.exists():
            encoder, head = train()
            with atomically(place) as draft:
                encoder.save(draft)
                save_file({name: np.ascontiguousarray(part) for name, part in vars(head).items()}, draft / "head")
        encoder = Encoder.load(str(place), start.reading)
        self.names[encoder] = place.name
        return encoder, Head(**load_file(place / "head"))

    def vectors(self, encoder: object, texts: Sequence[str], embed: Callable[[], np.ndarray]) -> np.ndarray:
        if not (self.folder and isinstance(encoder, Encoder) and encoder in self.names):
            return embed()
        place = self.folder / digest(self.names[encoder], encoder.reading, texts)
        if not place.exists():
            with atomically(place) as draft:
                save_file({"vectors": embed()}, draft)
        return load_file(place)["vectors"]
