"""Prometheus metrics. Each node has a registry of its own, since a program may embed several.

Gauges are read from the actors at each scrape, so nothing is kept up to date for them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from trio.lowlevel import current_statistics

from greenroom_actors.core import Core
from greenroom_actors.supervision.supervisor import Supervisor

from .capacity import Capacity
from .routing import Route

COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    def __init__(self, core: Core, capacity: Capacity) -> None:
        self.errors: Counter[str] = Counter()  # by code
        self._core = core
        self._capacity = capacity
        self._requests: Counter[tuple[str, str, int]] = Counter()
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        core.context.committer.on_commit = Histogram(
            "greenroom_commit_seconds", "Group commits' latency", buckets=COMMIT_BUCKETS, registry=registry
        ).observe

    def count(self, route: Route, status: int) -> None:
        self._requests[route.method, route.path, status] += 1

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for name, description, value in self._gauges():
            yield GaugeMetricFamily(f"greenroom_{name}", description, value)
        yield CounterMetricFamily("greenroom_commits", "Group commits", self._core.context.committer.commits)
        restarts = [([child.name], child.restarts) for child in Supervisor.current().statistics()]
        yield _counter("restarts", "Crashes of a task, or of one that it supervises", ["task"], restarts)
        yield _counter("requests", "Requests answered", ["method", "route", "status"], self._requests.items())
        yield _counter("errors", "Errors answered", ["code"], [([c], n) for c, n in self.errors.items()])

    def _gauges(self) -> Iterator[tuple[str, str, int]]:
        core, capacity = self._core, self._capacity
        actors = core.registry.statistics()
        lags, depths = [a.projection_lag for a in actors], [a.mailbox_depth for a in actors]
        yield "session_actors", "Session actors running", len(actors)
        yield "failed_sessions", "Sessions resting after repeated crashes", sum(a.failed for a in actors)
        yield "running_turns", "Turns running", sum(a.running_turn is not None for a in actors)
        yield "projection_lag_events", "Events that are not in Items yet", sum(lags)
        yield "projection_lag_max_events", "The same, of the Session furthest behind", max(lags, default=0)
        yield "mailbox_depth", "Commands waiting for Session actors", sum(depths)
        yield "mailbox_depth_max", "The same, in the fullest mailbox", max(depths, default=0)
        yield "viewers", "Streams being followed", core.streams.viewer_count
        yield "connections", "Connections open", capacity.connections
        yield "requests_in_progress", "Requests being handled", capacity.requests.total
        yield "buffered_bytes", "Bytes of large bodies, answers and messages", capacity.buffered.total
        yield "tasks", "Trio tasks", current_statistics().tasks_living
        if core.cluster:
            yield "peers", "Other nodes that hold a lease", len(core.cluster.membership.peers)
            yield "leased", "Whether this node holds its lease", int(core.registry.leased)


def _counter(
    name: str, description: str, labels: list[str], samples: Iterable[tuple[Sequence[object], int]]
) -> Metric:
    family = CounterMetricFamily(f"greenroom_{name}", description, labels=labels)
    for values, count in samples:
        family.add_metric([str(value) for value in values], count)
    return family
