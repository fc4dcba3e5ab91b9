"""The training worker lowers its own priority, and no other process's."""

import os
from unittest import mock

import pytest

from hardshot_worker.runtime import child


@pytest.mark.skipif(os.name != "posix", reason="Windows has no sessions.")
@pytest.mark.parametrize("leads", [True, False])
def test_a_session_gets_a_low_priority_only_if_it_is_the_workers_own(leads):
    with (
        mock.patch.object(child, "os", wraps=os) as system,
        mock.patch.object(child, "Path") as autogroup,
    ):
        system.name, system.nice = os.name, mock.Mock()
        system.getsid.return_value = os.getpid() if leads else os.getppid()
        child._lower_priority()
    assert (system.nice.called, autogroup.called) == (True, leads)
