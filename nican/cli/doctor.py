"""`nican doctor`."""

import sys
from pathlib import Path

import click

from nican.cli import options


@click.command()
@click.option("--hostfile", type=options.PATH, help="Check these hosts too.")
@options.as_json
def doctor(hostfile: Path | None, as_json: bool) -> None:
    """Start monitors and ranks as a run would, and say what to change."""
    from nican.base.views import Table
    from nican.cli.render import print_json, print_views
    from nican.launch.doctor import examine

    findings = examine(hostfile)
    if as_json:
        print_json({"checks": [finding._asdict() for finding in findings]})
    else:
        rows = [[f.check, f.verdict, f"{f.found} {f.fix}".strip()] for f in findings]
        print_views([Table("This site", ["check", "verdict", "found"], rows)])
    if any(finding.verdict == "fault" for finding in findings):
        sys.exit(1)
