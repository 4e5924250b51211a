"""`nican doctor`."""

import sys
from pathlib import Path

import click

from nican.cli import options


@click.command()
@click.option("--hostfile", type=options.PATH, help="Check these hosts too.")
@options.as_json
def doctor(hostfile: Path | None, as_json: bool) -> None:
    """Check this site's MPI, launcher, BLAS, limits and network."""
    from nican.base.views import Table
    from nican.cli.render import print_json, print_views
    from nican.launch.doctor import examine

    findings = examine(hostfile)
    if as_json:
        print_json({"checks": [finding._asdict() for finding in findings]})
    else:
        rows = [[f.check, f.verdict, f"{f.found} {f.fix}".strip()] for f in findings]
        print_views([Table("This site", ["check", "verdict", "found"], rows)])
    sys.exit(any(finding.verdict == "fault" for finding in findings))
