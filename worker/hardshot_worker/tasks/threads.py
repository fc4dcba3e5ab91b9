"""How many threads a job's linear algebra gets. A compiled encoder always has every core."""

import contextlib

from hardshot_models.devices import one_thread

_FEW_IMAGES = 500


def threads_for(images: int) -> contextlib.AbstractContextManager[None]:
    """One thread for a block that works on few images. Its operations are tiny, so more threads
    would mostly spin, and on cores that predictions keep busy they make it several times slower."""
    return one_thread() if images <= _FEW_IMAGES else contextlib.nullcontext()
