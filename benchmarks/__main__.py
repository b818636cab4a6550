"""Run benchmarks and print their figures. Nothing else should be running."""

import argparse
import asyncio
import gc
import resource
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import postgres

from . import scaling, streaming
from .peers import PEERS
from .targets import BareLoop, Greenroom

STREAMING = {
    w.__name__: w
    for w in (streaming.burst, streaming.replay, streaming.live, streaming.fan_out, streaming.first_delta)
}
SCALING = {
    w.__name__: w
    for w in (
        scaling.history,
        scaling.bytes_written,
        scaling.idle,
        scaling.publish,
        scaling.download,
        scaling.interfaces,
    )
}


class Places:
    """Fresh folders and databases, removed when `stack` closes."""

    def __init__(self, stack, cluster):
        self._stack, self._cluster = stack, cluster

    def new(self):
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="greenroom-bench-")))
        if self._cluster:
            return folder, self._stack.enter_context(self._cluster.new_database())
        return folder, f"sqlite:///{folder}/data/greenroom.db"


def show(workload, target, figures):
    for name, value in figures.items():
        print(f"{workload:14} {target:16} {name:48} {value:>12,.{0 if value >= 100 else 2}f}", flush=True)


async def run(name, places, peers):
    if name in SCALING:
        show(name, Greenroom.name, await SCALING[name](places))
        return
    for kind in [Greenroom, *[BareLoop] * (name == "burst"), *peers]:
        with kind.running(*places.new()) as target:
            show(name, kind.name, await STREAMING[name](target))
            await target.hang_up()


def main():
    workloads = STREAMING | SCALING
    listing = "\n".join(f"  {name:14} {workload.__doc__}" for name, workload in workloads.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all of those below")
    parser.add_argument("--postgres", action="store_true", help="on a throwaway PostgreSQL, with fsync")
    parser.add_argument("--peers", action="store_true", help="run the first five on other servers too")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - workloads.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    gc.disable()  # a pause of ours would count as the server's lag
    for name in arguments.workloads or workloads:
        with ExitStack() as stack:
            cluster = arguments.postgres and stack.enter_context(
                postgres.running_cluster(postgres.find_binaries(), fsync=True)
            )
            asyncio.run(run(name, Places(stack, cluster), PEERS * arguments.peers))
        gc.collect()


main()
