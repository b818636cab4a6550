"""Every SQL statement, written once for both databases and grouped by subject."""
