"""Alembic migrations. Every process of the service applies them when it starts."""
