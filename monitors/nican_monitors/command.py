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
    import logging
    import signal
    import socket
    from contextlib import ExitStack, suppress
    from urllib.parse import quote

    from filelock import Timeout

    from nican.base.home import Home, node_name
    from nican.base.logs import log_to_stderr
    from nican.base.units import MIB
    from nican.errors import InputError
    from nican.transport.channel import Channel
    from nican_monitors import agent

    name, host = name or node_name(), host or socket.gethostname()
    if max(len(quote(name, safe="")), len(host)) > 200:
        raise InputError("A node's name may have 200 characters. Choose a shorter one.")
    options = agent.Options(name, host, cores, memory_mib and memory_mib * MIB, private)
    home = Home.find()
    log_to_stderr()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            stack.enter_context(home.lock(f"monitor-{quote(name, safe='')}").acquire(timeout=1))
        except Timeout:
            raise InputError(f"A monitor named {name} is already running. Use that one.") from None
        # A user may divide a machine among monitors, but a private one must never double it.
        try:
            stack.enter_context(home.lock(f"machine-{node_name()}").acquire(timeout=1 * private))
        except Timeout:
            if private:
                raise InputError(f"Another monitor is running on {node_name()}.") from None
            if not (cores and memory_mib):
                logging.warning(
                    "Another monitor runs on this machine. Unless --cores and --memory-mib divide "
                    "it between them, its cores and memory are offered twice."
                )
        agent.report(stack.enter_context(Channel(home)), options)
