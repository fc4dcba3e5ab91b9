"""The database: connections, tables and paged queries."""
