"""`feint show`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from feint.cli.options import FileArgument, ForceOption
from feint.errors import FeintError
from feint.storage.outputs import check_output_path


def show(
    file: FileArgument,
    out: Annotated[Path, Option(help="A .gif for a clip; a .png for an image or a perturbation.")],
    index: Annotated[int, Option(min=0, help="Which sample.")] = 0,
    data: Annotated[Path | None, Option(help="Show a universal perturbation on a test sample of this.")] = None,
    force: ForceOption = False,
) -> None:
    """Draw a clean sample beside its adversarial example, or a perturbation by itself."""
    check_output_path(out, force)
    from feint.storage.atomic import write_atomically
    from feint.workflows.show import draw_file

    image = draw_file(file, index, data)
    if out.suffix.lower() != (suffix := ".gif" if image.startswith(b"GIF") else ".png"):
        raise FeintError(f"Expected --out to end in {suffix} for this file, got {out.name}.")
    with write_atomically(out) as temporary_path:
        temporary_path.write_bytes(image)
    print(f"Saved {out}.")
