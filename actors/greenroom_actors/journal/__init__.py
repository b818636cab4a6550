"""The private journal: append-only, digest-chained, with one fenced writer.

It has two doors. A Session's actor writes through `owner`, inside its own commits; an outside
worker writes through `service`. Both end in `commits.commit`.
"""
