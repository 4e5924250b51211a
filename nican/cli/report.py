"""`nican report`."""

from pathlib import Path

import click

from nican.cli import options


@click.command()
@click.argument("folder", type=options.PATH)
@click.option("--out", type=options.PATH, help="The file to write. Default: FOLDER/report.html.")
@click.option(
    "--figures",
    type=click.Choice(["pdf", "svg", "png"], case_sensitive=False),
    help="Also save each plot in this format, beside the page.",
)
@options.as_json
def report(folder: Path, out: Path | None, figures: str | None, as_json: bool) -> None:
    """Write a finished run as one HTML page that needs no network."""
    from nican.base.files import write_text
    from nican.cli.render import plain, print_json
    from nican.report.page import render
    from nican.runs.run_folder import RunFolder

    out = out or folder / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(
            "end the name with .html. For plots as files, add --figures.", param_hint="--out"
        )
    page, plots = render(RunFolder(folder))
    write_text(out, page)
    saved = []
    for name, plot in plots.items() if figures else ():
        saved.append(str(out.with_name(f"{out.stem}-{name}.{figures}")))
        plot.savefig(saved[-1], dpi=300)
    if as_json:
        print_json({"report": str(out), "figures": saved})
    else:
        click.echo(plain(f"Wrote {', '.join([str(out), *saved])}."))
