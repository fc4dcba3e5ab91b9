"""The query parameters of a request that its route does not read."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel

from hardshot.schemas import Notice
from hardshot.schemas.bounds import shortened

_MOST_NAMED = 5
_LONGEST_NAME = 40


def unknown_parameters(scope: Mapping[str, Any]) -> list[Notice]:
    """A warning for each of the first few. `scope` is that of a request that has been routed."""
    dependant = getattr(scope.get("route"), "dependant", None)
    if dependant is None or not scope["query_string"]:
        return []
    known = set(_names(dependant))
    given = dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True))
    notices = []
    for name in [name for name in given if name not in known][:_MOST_NAMED]:
        shown = "".join(c if c.isprintable() else "?" for c in shortened(name, _LONGEST_NAME))
        likely = difflib.get_close_matches(shown.lower(), sorted(known), n=1)
        hint = f" Did you mean '{likely[0]}'?" if likely else ""
        message = f"The parameter '{shown}' is not known, and was ignored.{hint}"
        notices.append(Notice(code="unknown_parameter", message=message, files=[]))
    return notices


def _names(dependant: Any) -> Iterator[str]:
    for parameter in dependant.query_params:
        kind = parameter.field_info.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from (field.alias or name for name, field in kind.model_fields.items())
        else:
            yield parameter.alias
    for inner in dependant.dependencies:
        yield from _names(inner)
