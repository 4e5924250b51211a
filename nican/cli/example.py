"""`nican example`."""

from pathlib import Path

import click

from nican.cli import options
from nican.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]


@click.command()
@click.argument("name", required=False)
@options.as_json
def example(name: str | None, as_json: bool) -> None:
    """List the examples, or write one into this folder."""
    from nican.base.config import suggest
    from nican.base.views import Table
    from nican.cli.render import print_json, print_views

    # A wheel carries the examples inside the package; a checkout has them beside it.
    folder = next(f for f in (_PACKAGE / "examples", _PACKAGE.parent / "examples") if f.is_dir())
    files = sorted(filter(Path.is_file, folder.rglob("*")), key=lambda path: path.stem)
    examples = {path.stem: path for path in files if path.suffix in (".toml", ".py")}
    if name is None:
        about = {stem: _first_line(path) for stem, path in examples.items()}
        table = Table("Examples", ["name", "what"], list(about.items()))
        hint = "\nWrite one here with `nican example NAME`."
        return print_json({"examples": about}) if as_json else print_views([table, hint])
    by_file_name = {path.name: path for path in files}
    chosen = by_file_name.get(name.lower()) or examples.get(Path(name).stem.lower())
    if chosen is None:
        raise InputError(f"There is no example '{name}'. {suggest(name, list(examples))}")
    text = chosen.read_text(encoding="utf-8")
    needed = [chosen, *(path for path in files if path != chosen and f'"{path.name}' in text)]
    for path in needed:
        if Path(path.name).exists() and Path(path.name).read_bytes() != path.read_bytes():
            raise InputError(f"{path.name} is already here. Move it away, or use another folder.")
    for path in needed:
        Path(path.name).write_bytes(path.read_bytes())
    names = [path.name for path in needed]
    print_json({"written": names}) if as_json else click.echo(f"Wrote {', '.join(names)}.")


def _first_line(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].strip('#" ')
