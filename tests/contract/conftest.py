import logging

import pytest


@pytest.fixture(autouse=True)
def faults():
    """Nothing that a client does may be logged as our fault. A test that expects one clears the list."""
    records = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = records.append
    logging.getLogger().addHandler(handler)
    yield records
    logging.getLogger().removeHandler(handler)
    assert [handler.format(record) for record in records] == []
