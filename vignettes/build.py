"""Run the scripts in source/ and write each as Markdown, with its output and figures.

    python vignettes/build.py [--into DIRECTORY] [NAME ...]

Cells tagged "claims" assert what the prose says about the output. They run, but are not shown.
"""

import argparse
import io
import os
import time
from base64 import b64decode
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell
from PIL import Image
from traitlets.config import Config

VIGNETTE_DIRECTORY = Path(__file__).parent
SETUP = """
%matplotlib inline
%config InlineBackend.print_figure_kwargs = {"dpi": 90, "bbox_inches": "tight"}
import os
os.environ["TQDM_DISABLE"] = "1"
"""


def build_vignette(source: Path, output_directory: Path) -> None:
    notebook = jupytext.read(source)
    notebook.cells.insert(0, new_code_cell(SETUP))
    with TemporaryDirectory() as socket_directory:
        sockets = {"transport": "ipc", "ip": f"{socket_directory}/kernel"}
        config = Config(KernelManager=sockets if os.name == "posix" else {})
        NotebookClient(
            notebook, kernel_name="python3", config=config, allow_error_names=["AssertionError"]
        ).execute()

    figures = []
    parts = []
    for cell in notebook.cells[1:]:
        if cell.cell_type == "markdown":
            parts.append(cell.source)
        elif "claims" not in cell.metadata.get("tags", ()):
            parts.append(f"```python\n{cell.source}\n```")
            parts += render_output(cell, source.stem, figures)
    parts.append(f"---\n\nMade by `make vignettes` from `source/{source.name}`.")

    (output_directory / "figures").mkdir(parents=True, exist_ok=True)
    for stale_figure in (output_directory / "figures").glob(f"{source.stem}-*.png"):
        stale_figure.unlink()
    for name, image in figures:
        image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(
            output_directory / name, optimize=True
        )
    (output_directory / f"{source.stem}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")

    # Raised after writing, so that the new output is available for correcting the prose.
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if output.output_type == "error":
            raise SystemExit(
                "\n".join([f"{source.name}: the prose no longer holds", *output.traceback])
            )


def render_output(cell, stem: str, figures: list) -> list[str]:
    """Render a cell's stdout, then its figures. Values of last expressions are not shown."""
    streams = [output for output in cell.outputs if output.output_type == "stream"]
    if stderr := "".join(output.text for output in streams if output.name == "stderr"):
        raise RuntimeError(f"{stem} wrote a warning that its text does not discuss:\n{stderr}")
    lines = "".join(output.text for output in streams).strip("\n").splitlines()
    parts = ["\n".join(["```text", *map(str.rstrip, lines), "```"])] if lines else []
    for output in cell.outputs:
        if output.output_type == "display_data" and "image/png" in output.data:
            name = f"figures/{stem}-{len(figures) + 1}.png"
            figures.append((name, Image.open(io.BytesIO(b64decode(output.data["image/png"])))))
            parts.append(f"![{cell.metadata['title']}]({name})")
    return parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of the scripts' names (default: all)")
    parser.add_argument("--into", type=Path, default=VIGNETTE_DIRECTORY)
    options = parser.parse_args()
    for source in sorted((VIGNETTE_DIRECTORY / "source").glob("*.py")):
        if not options.names or any(name in source.stem for name in options.names):
            start = time.perf_counter()
            build_vignette(source, options.into)
            print(f"{source.stem}: {time.perf_counter() - start:.0f} s")
