"""Records, the schema, queries and blobs, for SQLite and PostgreSQL alike."""
