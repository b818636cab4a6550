"""The server's own log: key=value lines through the standard `greenroom` logger.

It leaves structlog's global settings to the program that embeds us, and never prints local variables.
"""

import logging

import structlog

logger: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("greenroom"),
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.dev.ConsoleRenderer(
            colors=False,
            pad_event_to=0,
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        ),
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
)
