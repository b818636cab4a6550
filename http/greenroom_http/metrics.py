"""Prometheus metrics. Each node has a registry of its own, since a program may embed several."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from greenroom_actors.core import Core

from .routing import Route


class Metrics(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._requests: Counter[tuple[str, str, int]] = Counter()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, route: Route, status: int) -> None:
        self._requests[route.method, route.path, status] += 1

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        core = self._core
        yield GaugeMetricFamily(
            "greenroom_session_actors", "Session actors running", core.registry.actor_count
        )
        yield GaugeMetricFamily("greenroom_viewers", "Streams being followed", core.streams.viewer_count)
        yield CounterMetricFamily("greenroom_commits", "Group commits", core.context.committer.commits)
        requests = CounterMetricFamily(
            "greenroom_requests", "HTTP requests", labels=["method", "route", "status"]
        )
        for (method, path, status), count in self._requests.items():
            requests.add_metric([method, path, str(status)], count)
        yield requests
