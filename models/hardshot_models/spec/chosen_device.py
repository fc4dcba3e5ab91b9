"""Which device `auto` has turned out to be in this process. Reading it needs no torch."""

_chosen: list[str] = []


def note_chosen_device(kind: str) -> None:
    _chosen[:] = [kind]


def chosen_device() -> str | None:
    """Its type, or None until one has been chosen."""
    return next(iter(_chosen), None)
