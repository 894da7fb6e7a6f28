"""Talking to language models, local or behind an API."""

from carp.lm.adapter import PlainAdapter, Run, disarm
from carp.lm.client import connect, identity, is_private, local_engine, portable_name, server_of
from carp.lm.spending import Meter, Price, Usage, meter
from carp.lm.throttle import Throttle

__all__ = [
    "Meter",
    "PlainAdapter",
    "Price",
    "Run",
    "Throttle",
    "Usage",
    "connect",
    "disarm",
    "identity",
    "is_private",
    "local_engine",
    "meter",
    "portable_name",
    "server_of",
]
