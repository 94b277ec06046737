"""Reading validated documents, and writing files that are whole or absent."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from spid.core.errors import InputError

MAX_DOCUMENT_BYTES = 1 << 20


class Strict(BaseModel):
    """A table in which unknown keys, NaN and infinity are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate[Document: BaseModel](
    model: type[Document], data: object, source: str, folder: Path | None = None
) -> Document:
    """Check `data`, and name every wrong key in one message. Relative paths in it start from `folder`."""
    try:
        return model.model_validate(data, context=folder)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, item['loc'])) or 'top level'}: "
            + (
                "unknown setting; check its spelling and its table"
                if item["type"] == "extra_forbidden"
                else item["msg"].removeprefix("Value error, ")
            )
            for item in error.errors()[:5]
        )
        raise InputError(f"{source}: {'; '.join(problems)}") from None


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """A UTF-8 file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB; is it the right file?")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_document[Document: BaseModel](
    model: type[Document], path: Path, parse: Callable[[str], Any], limit: int = MAX_DOCUMENT_BYTES
) -> Document:
    """Read a file with `read_text` and `parse`, and validate it."""
    try:
        return validate(model, parse(read_text(path, limit)), str(path), path.absolute().parent)
    except RecursionError:
        raise InputError(f"{path}: nested too deeply; is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}; correct the syntax there") from None


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a kill or a full disk never leaves half a file."""
    write_together({path: data})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """As `write_whole`, for files that belong together: they appear in order, once all of them have been written."""
    partials = {path: path.with_name(f".spid-{secrets.token_hex(8)}.partial") for path in contents}
    placed = []
    try:
        for path, partial in partials.items():
            partial.write_bytes(contents[path])
        for path, partial in partials.items():
            placed.append(partial.replace(path))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if len(placed) < len(contents):
            for leftover in (*placed, *partials.values()):
                leftover.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    """Make a folder for output, unless it exists."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}; name another") from None
