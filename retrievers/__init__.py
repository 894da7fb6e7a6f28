"""Encoders, their fine-tuning, and the search for a text's nearest training rows."""

from carp.retrievers.blocks import Blocks
from carp.retrievers.encoder import Encoder, Reading
from carp.retrievers.finetune import finetune
from carp.retrievers.head import Head
from carp.retrievers.index import Example, Index, Neighbour
from carp.retrievers.lexicon import Lexicon
from carp.retrievers.ngrams import Ngrams
from carp.retrievers.retriever import RandomEncoder, Retriever

__all__ = [
    "Blocks",
    "Encoder",
    "Example",
    "Head",
    "Index",
    "Lexicon",
    "Neighbour",
    "Ngrams",
    "RandomEncoder",
    "Reading",
    "Retriever",
    "finetune",
]
