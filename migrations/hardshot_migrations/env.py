"""Alembic's entry point. The caller lends its connection, inside a transaction that it commits."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
