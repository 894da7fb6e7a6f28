"""A compiled program over HTTP."""

from carp.errors import require

require("fastapi", "carp serve", extra="serve")

from carp.serve.app import create_app, serve  # noqa: E402

__all__ = ["create_app", "serve"]
