"""The journal and tool publication, for workers outside the node.

Query parameters keep the camelCase of these routes' bodies.
"""

from . import journal, publication

ROUTERS = [journal.route, publication.route]
