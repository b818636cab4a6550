"""The pages on operating say what the code does."""

import re

from greenroom.settings.operating import LimitSettings
from tests.support.servers import ROOT

from .support import metrics


def test_every_test_that_the_reliability_page_names_exists():
    named = set(re.findall(r"`(\w+_\w+_\w+)`", (ROOT / "docs/reliability.md").read_text()))
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(named) > 40 and named - set(re.findall(r"def test_(\w+)", source)) == set()


async def test_every_limit_and_metric_is_described(api):
    page = (ROOT / "docs/operating.md").read_text()
    shown = {re.sub(r"_(bucket|count|sum|created)$", "", name.split()[0]) for name in await metrics(api)}
    names = {*LimitSettings.model_fields, *(name for name in shown if not name.startswith("process_"))}
    assert [name for name in names if not re.search(rf"[`.]{name}[`{{]", page)] == []
