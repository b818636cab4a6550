"""Run benchmarks and print their medians. Nothing else should be running."""

import argparse
import gc
import os
import resource
import sys
import time
import traceback
from collections import defaultdict
from pathlib import Path

import uvloop

from . import breadth, pressure, report, scaling, streaming
from .load import Stopwatch
from .peers import PEERS
from .targets import ROOT, BareLoop, Bench, Greenroom, GreenroomOnPostgres, GreenroomWithoutRuns

# From light to heavy, since they share a server for as long as it keeps up.
COMPARED = [
    *(streaming.first_delta, streaming.history, streaming.replay),
    *(streaming.burst, streaming.live, streaming.fan_out),
]
ALONE = [
    *(breadth.shapes, breadth.agents, breadth.interfaces, breadth.small_sessions, breadth.download),
    *(scaling.bytes_written, scaling.idle, pressure.loaded, pressure.cluster, pressure.postgres_cost),
]
SLOW = [scaling.large, scaling.publish]  # minutes each, so only when named
WORKLOADS = {workload.__name__: workload for workload in COMPARED + ALONE + SLOW}
BUSY = 0.7


def parse():
    listing = "\n".join(f"  {name:15} {workload.__doc__}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        "benchmarks", description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="default: all but the last two, or with peers the first six",
    )
    add("--postgres", action="store_true", help="on a throwaway PostgreSQL too, with fsync")
    add("--peers", action="store_true", help="on the other servers too")
    add("--peer", action="append", choices=PEERS, help="on this one, instead of all")
    add("--bare", action="store_true", help="`burst` on a loop that only commits and writes, too")
    add("--rounds", type=int, help="default: 3 with peers, else 1")
    add("--scale", type=float, default=1, help="multiplies every size: 0.01 only shows that all runs")
    add("--chart", type=Path, help="default: docs/images/performance.svg, after a whole run with --peers")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")
    if options.peers and not (options.workloads or options.peer or options.scale != 1):
        options.chart = options.chart or ROOT / "docs/images/performance.svg"
    options.peers = [PEERS[name] for name in options.peer or list(PEERS) * options.peers]
    if options.chart and not options.peers:
        parser.error("a chart needs peers")
    return options


def applies(workload, kind):
    if kind is BareLoop:
        return workload is streaming.burst
    if kind is GreenroomWithoutRuns:
        return workload in (streaming.burst, streaming.replay)
    if workload in (
        pressure.cluster,
        pressure.postgres_cost,
        scaling.bytes_written,
    ):  # each is for one database
        return kind is Greenroom
    return workload in COMPARED or issubclass(kind, Greenroom)


async def run(bench, workloads, samples):
    """Returns what failed. Progress goes to standard error."""
    failed = []
    with bench.stack:
        for workload in (workload for workload in workloads if applies(workload, bench.kind)):
            print(label := f"{bench.kind.name}: {workload.__name__}", file=sys.stderr)
            began, Stopwatch.busiest = time.monotonic(), 0
            if workload not in COMPARED:
                bench.clear()
            try:
                for figure, value in (await workload(bench)).items():
                    samples[figure].setdefault(bench.kind, []).append(value)
                    print(f"  {figure}: {report.number(value)}", file=sys.stderr)
            except Exception:
                traceback.print_exc()
                failed.append(label)
                bench.clear()
            warning = ", so it may be the limit" * (Stopwatch.busiest > BUSY)
            busy = f"the load generator was up to {Stopwatch.busiest:.0%} busy{warning}"
            print(f"  took {time.monotonic() - began:.0f} s; {busy}", file=sys.stderr)
            gc.collect()
    bench.clear()
    return failed


def main():
    options = parse()
    named = [workload for name, workload in WORKLOADS.items() if name in options.workloads]
    workloads = named or COMPARED + ALONE * (not options.peers)
    for peer in options.peers:
        peer.install()
    for name in [name for name in os.environ if name.startswith("GREENROOM_")]:
        del os.environ[name]  # they could name a server or a store that matters
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    gc.disable()  # a pause of ours would count as the server's lag
    kinds = [Greenroom, GreenroomWithoutRuns, *[GreenroomOnPostgres] * options.postgres]
    kinds += [*[BareLoop] * options.bare, *options.peers]
    benches, samples, failed = [Bench(kind, options.scale) for kind in kinds], defaultdict(dict), []
    for _ in range(options.rounds or (3 if options.peers else 1)):
        for bench in benches:
            failed += uvloop.run(run(bench, workloads, samples))
    print(report.table(samples))
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")
    if options.chart:
        options.chart.write_text(report.chart(samples))


main()
