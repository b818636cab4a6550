"""Every route, by subject. Each module spells its use cases for both surfaces."""

from .. import shell
from . import (
    access,
    actions,
    artifacts,
    events,
    internal,
    inventory,
    items,
    node,
    retention,
    search,
    sessions,
    workspaces,
)

ROUTES = [
    route
    for module in (
        node,
        inventory,
        workspaces,
        sessions,
        events,
        items,
        search,
        actions,
        artifacts,
        access,
        retention,
        internal,
        shell,
    )
    for router in module.ROUTERS
    for route in router.routes
]
