"""`nican monitor`."""

import click


@click.command()
@click.option("--name", help="The node's name. Default: Slurm's name for it, or the host's.")
@click.option("--host", help="The name by which MPI starts ranks here. Default: the host's.")
@click.option("--cores", type=click.IntRange(1), help="Offer at most this many cores.")
@click.option("--memory-mib", type=click.IntRange(1), help="Offer at most this much memory.")
@click.option("--private", is_flag=True, hidden=True)
def monitor(
    name: str | None, host: str | None, cores: int | None, memory_mib: int | None, private: bool
) -> None:
    """Report this node's cores and free memory to the manager."""
    import signal
    import socket
    from contextlib import suppress
    from urllib.parse import quote

    from nican.base.home import node_name
    from nican.base.logs import log_to_stderr
    from nican.base.units import MIB
    from nican.errors import InputError
    from nican_monitors import agent
    from nican_monitors.probes.granted import Cap

    name = name or node_name()
    host = host or socket.gethostname()
    if max(len(quote(name, safe="")), len(host)) > 200:
        raise InputError("A node's name may have 200 characters. Choose a shorter one.")
    cap = Cap(cores, memory_mib * MIB if memory_mib else None)
    log_to_stderr()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        agent.serve(agent.MonitorOptions(name, host, cap, private))
