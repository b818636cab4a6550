from tests.contract.conftest import faults  # noqa: F401
