"""The Dask cluster that atrisk starts when the caller has none. It listens on no socket."""

import logging
import os
from functools import cache
from typing import Any

import distributed
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

_MAX_THREADS = 2  # each holds a partition, and two stay under 2 GB


class _WithoutHttpServer:
    """A mixin that disables the HTTP server of a Dask node."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing. Dask otherwise serves HTTP on each node, even with the dashboard off."""


class _Scheduler(_WithoutHttpServer, distributed.Scheduler):
    """A Dask scheduler with no HTTP server."""


class _Worker(_WithoutHttpServer, distributed.Worker):
    """A Dask worker with no HTTP server."""


@cache
def get_local_client() -> distributed.Client:
    """Return a client of one worker that runs in this process and communicates through queues.

    It uses threads, because new processes would run the caller's script again.
    """
    # An in-process address starts with an IP address that is only a name. Unless one is set, Dask
    # looks up the route to a public host to choose it, and warns on a machine with no network.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    node_options = {"protocol": "inproc://", "dashboard": False}
    worker_options = {
        "nthreads": min(os.cpu_count() or 1, _MAX_THREADS),
        "memory_limit": MEMORY_LIMIT,
    }
    cluster = distributed.SpecCluster(
        scheduler={"cls": _Scheduler, "options": node_options},
        workers={0: {"cls": _Worker, "options": node_options | worker_options}},
        silence_logs=logging.ERROR,
    )
    return distributed.Client(cluster, set_as_default=False)
