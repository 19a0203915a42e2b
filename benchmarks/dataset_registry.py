"""Where registered datasets lie. Light enough for `list` to import."""

from pathlib import Path

FOLDER = Path("datasets")
DEMO = "demo"


def registered_datasets() -> dict[str, Path]:
    """Each datasets/NAME.toml in the current folder, by name."""
    files = sorted(FOLDER.glob("*.toml"))
    return {file.stem: file for file in files if not file.name.startswith(".")}
