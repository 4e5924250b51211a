"""`nican report`."""

from pathlib import Path

import click

from nican.cli import options


@click.command()
@click.argument("folder", type=options.PATH)
@click.option("--out", type=options.PATH, help="The file to write. Default: FOLDER/report.html.")
@options.as_json
def report(folder: Path, out: Path | None, as_json: bool) -> None:
    """Write a finished run as one HTML page that needs no network."""
    from nican.cli.render import plain, print_json
    from nican.files import write_text
    from nican.launch.run_folder import RunFolder
    from nican.report.page import render

    out = out or folder / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("end the name with .html.", param_hint="--out")
    write_text(out, render(RunFolder(folder)))
    print_json({"report": str(out)}) if as_json else click.echo(plain(f"Wrote {out}."))
