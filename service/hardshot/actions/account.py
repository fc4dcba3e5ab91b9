"""A user's own settings."""

from hardshot.actions.auth import Caller
from hardshot.db.tables import UserRow
from hardshot.schemas import Account, AccountUpdate
from hardshot.storage.backend import Backend


def get_account(backend: Backend, caller: Caller) -> Account:
    with backend.db.read() as session:
        row = session.get_one(UserRow, caller.user_id)
        return Account(user=row.name, allow_training=row.allow_training)


def update_account(backend: Backend, caller: Caller, changes: AccountUpdate) -> Account:
    with backend.db.write() as session:
        session.get_one(UserRow, caller.user_id).allow_training = changes.allow_training
    return get_account(backend, caller)
