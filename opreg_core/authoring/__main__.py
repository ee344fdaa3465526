"""`python -m opreg_core.authoring PACKAGE...` writes the stub of each package's `_surface` for editors."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

import click


@click.command(help=__doc__)
@click.argument("packages", nargs=-1, required=True)
def main(packages: tuple[str, ...]) -> None:
    for name in packages:
        try:
            package = vars(import_module(name))
            text = package["_surface"].stub()
        except (ImportError, KeyError) as error:
            raise click.ClickException(f"{name} is no package with a `_surface`: {error!r}") from error
        Path(package["__file__"]).with_suffix(".pyi").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
