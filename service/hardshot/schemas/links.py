"""Paths of the service, which a proxy may serve under a sub-path."""

from contextvars import ContextVar
from typing import Annotated

from pydantic import PlainSerializer

ROOT_PATH = ContextVar("root_path", default="")
"""While a request is answered, the sub-path of HARDSHOT_PUBLIC_URL, without a final slash."""


def link(path: str) -> str:
    return ROOT_PATH.get() + path


Link = Annotated[str, PlainSerializer(link, when_used="json")]
"""It gets the sub-path as it is sent, and not where it is stored."""
