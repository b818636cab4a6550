"""Several nodes on one PostgreSQL. The database is all that they share, and its clock is theirs.

Safety rests on the epoch that every write checks. Leases only say when a Session may be taken,
and hints only say when to look: a wrong or lost one costs time, never an event.
"""
