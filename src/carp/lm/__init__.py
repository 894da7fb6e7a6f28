"""Talking to language models, local or behind an API."""

from carp.lm.adapter import PlainAdapter, Run
from carp.lm.client import LOCAL, connect, identity, is_private, local_engine, portable_name, server_of

__all__ = [
    "LOCAL",
    "PlainAdapter",
    "Run",
    "connect",
    "identity",
    "is_private",
    "local_engine",
    "portable_name",
    "server_of",
]
