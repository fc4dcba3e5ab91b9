"""Several findings' fixes and a caller's own changes, as one revision."""

from collections.abc import Iterable, Mapping
from typing import Any

from hardshot.schemas import Fix


def combined(
    fixes: Iterable[Fix],
    drop: list[str],
    labels: Mapping[str, str | None],
    move: list[str],
    confirm: list[str],
) -> dict[str, Any]:
    """The caller's changes overrule the fixes, and a fix that drops a file overrules the others.
    Of the fixes that name a model, the first decides."""
    listed, own = list(fixes), {*drop, *labels, *move, *confirm}
    dropped = {file for fix in listed for file in fix.drop} - own
    settled = own | dropped
    relabelled = {f: label for fix in listed for f, label in fix.labels.items() if f not in settled}
    moved = {file for fix in listed for file in fix.move_to_support} - dropped - set(drop)
    moved -= {file for file, label in labels.items() if label is None}
    earlier = list(dict.fromkeys(image for fix in listed for image in fix.add_earlier))
    models = [fix.model for fix in listed if fix.model]
    return {
        "drop": sorted({*dropped, *drop}),
        "labels": {**relabelled, **labels},
        "move_to_support": sorted({*moved, *move}),
        **({"confirm": confirm} if confirm else {}),
        **({"add_earlier": earlier} if earlier else {}),
    } | ({"model": models[0]} if models else {})
