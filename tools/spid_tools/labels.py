"""Images with one wanted and one sensitive label: CelebA's, or a user's own from a spreadsheet."""

import csv
import io
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image, ImageOps

from spid.bundles.manifests import VIEW
from spid.core.arrays import Bools, Bytes
from spid.core.errors import InputError
from spid.core.files import read_text, write_whole
from spid.core.progress import progress
from spid_tools.annotations import open_photo
from spid_tools.datasets import DataFolder

CELEBA_ATTRIBUTES = {
    "smiling": "Smiling",
    "gender": "Male",
    "lipstick": "Wearing_Lipstick",
    "open_mouth": "Mouth_Slightly_Open",
}
_LARGEST_CSV_BYTES = 64 << 20
_FILE_COLUMNS = ("file", "filename", "file_name", "file name", "image", "image_id", "path", "photo")
_YES, _NO = {"1", "true", "yes", "y"}, {"0", "-1", "false", "no", "n"}
_FIFTHS, _FEWEST = 5, 20


@dataclass(frozen=True)
class Labelled:
    """Photos, and for each whether it has the wanted and the sensitive attribute: `[photo, 2]`."""

    paths: Sequence[Path]
    labels: Bools

    def part(self, chosen: Sequence[int]) -> Labelled:
        return Labelled([self.paths[n] for n in chosen], self.labels[list(chosen)])

    @property
    def checksum(self) -> str:
        """Changes with the photos and their labels."""
        content = [(path.name, path.stat().st_size) for path in self.paths], self.labels.tolist()
        return f"{zlib.crc32(ascii(content).encode()):08x}"

    def views(self, cache: Path) -> Bytes:
        """`[photo, y, x]`: as a task bundle sees them. They are kept in the folder `cache`."""
        names = zlib.crc32(ascii([(str(p), p.stat().st_mtime) for p in self.paths]).encode())
        if not (path := cache / f"views-{names:08x}.npy").exists():
            photos = (open_photo(p).convert("L") for p in progress(self.paths, "Preparing photos"))
            np.save(
                encoded := io.BytesIO(),
                [np.asarray(ImageOps.fit(p, (VIEW, VIEW), Image.Resampling.BOX)) for p in photos],
            )
            write_whole(path, encoded.getvalue())
        views: Bytes = np.load(path)
        return views


@dataclass(frozen=True)
class Splits:
    """One experiment's data."""

    label: str  # as it is published
    wanted: str
    sensitive: str
    train: Labelled
    tuning: Labelled
    test: Labelled
    credit: str


def celeba_splits(data: DataFolder, wanted: str, sensitive: str) -> Splits:
    """CelebA, in its own three parts."""
    if not {wanted, sensitive} <= CELEBA_ATTRIBUTES.keys():
        raise InputError(f"CelebA has no {wanted!r} and {sensitive!r}; name your own data with --images and --csv")
    _, names, *lines = read_text(data.files("celeba/list_attr_celeba.txt")[0], _LARGEST_CSV_BYTES).splitlines()
    columns = [1 + names.split().index(CELEBA_ATTRIBUTES[name]) for name in (wanted, sensitive)]
    rows = {line[: line.index(" ")]: line for line in lines}

    def labelled(paths: list[Path]) -> Labelled:
        words = (rows[path.name.split("_")[1]].split() for path in paths)
        return Labelled(paths, np.array([[row[column] == "1" for column in columns] for row in words]))

    credit = "CelebA, which allows non-commercial research only, and so does this bundle."
    train, tuning = map(labelled, data.celeba())
    return Splits(wanted, wanted, sensitive, train, tuning, labelled(data.celeba_test()), credit)


def _rows(table: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, with their numbers."""
    lines = read_text(table, _LARGEST_CSV_BYTES).splitlines(keepends=True)
    heading = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=heading.count), skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{table}, line {reader.line_num}: {error}; save it as CSV") from None
    return [(number, row) for number, row in rows if any(row) and row[0].casefold() != "sep="]


def _plain(cell: str) -> str:
    """One spelling for each number and each word."""
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return unicodedata.normalize("NFKC", cell).casefold()


def _two_classes(table: Path, name: str, cells: Sequence[tuple[int, str]]) -> tuple[str, list[bool]]:
    """The name of what is true, and each cell's truth."""
    if blank := [number for number, cell in cells if not cell]:
        raise InputError(f"{table}, line {blank[0]}: {name!r} is empty; fill it in, or delete the row")
    values = [_plain(cell) for _, cell in cells]
    kinds = sorted(set(values))
    if set(kinds) <= _YES | _NO and _YES & set(kinds) and _NO & set(kinds) and not {"0", "-1"} <= set(kinds):
        return name, [value in _YES for value in values]
    if len(kinds) != 2 or set(kinds) <= _YES or set(kinds) <= _NO:
        raise InputError(f"{table}: {name!r} must hold two classes, such as yes and no, but holds {kinds[:5]}")
    return f"{name}={kinds[1]}", [value == kinds[1] for value in values]


def own_splits(images: Path, table: Path, wanted: str, sensitive: str) -> Splits:
    """A user's photos. By their names, three fifths train, one tunes and one tests."""
    (_, heading), *rows = _rows(table) or [(0, [])]
    names = [name.casefold() for name in heading]
    for name in (wanted, sensitive):
        if names.count(name.casefold()) != 1:
            raise InputError(f"{table} must have one column {name!r}, but its first row is {heading[:12]}")
    if wanted.casefold() == sensitive.casefold():
        raise InputError("the wanted and the sensitive column are the same; name two")
    if len(rows) < _FEWEST:
        raise InputError(f"{table} has {len(rows)} photos; label at least {_FEWEST}, and better thousands")

    def column(place: int) -> list[tuple[int, str]]:
        return [(number, row[place] if place < len(row) else "") for number, row in rows]

    files = column(next((names.index(name) for name in _FILE_COLUMNS if name in names), 0))
    paths = [images / PureWindowsPath(name).as_posix() for _, name in files]
    seen: dict[Path, int] = {}
    for (number, name), path in zip(files, paths, strict=True):
        if not path.is_file():
            raise InputError(f"{table}, line {number}: {images} holds no file {name!r}; check --images")
        if seen.setdefault(path, number) != number:
            raise InputError(f"{table}, line {number}: {name!r} is on line {seen[path]} too; keep one")
    (label, first), (_, second) = (
        _two_classes(table, n, column(names.index(n.casefold()))) for n in (wanted, sensitive)
    )
    whole = Labelled(paths, np.column_stack([first, second]))
    fifths = np.array([zlib.crc32(path.name.encode()) % _FIFTHS for path in paths])
    order = sorted(range(len(paths)), key=paths.__getitem__)
    parts = [whole.part([n for n in order if fifths[n] in own]) for own in ((2, 3, 4), (1,), (0,))]
    if not all(part.paths for part in parts):
        raise InputError(f"{table} has too few photos to keep some back for testing; label more")
    return Splits(label, wanted, sensitive, parts[0], parts[1], parts[2], f"{len(paths)} photos of the trainer's own.")
