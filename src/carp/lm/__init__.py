"""Talking to language models, local or behind an API."""

from carp.lm.adapter import PlainAdapter, Run
from carp.lm.client import LOCAL, check_lm, connect, identity, local_engine, portable_name, server_of

__all__ = [
    "LOCAL",
    "PlainAdapter",
    "Run",
    "check_lm",
    "connect",
    "identity",
    "local_engine",
    "portable_name",
    "server_of",
]
