"""A job's file of variables. It holds secrets, so no shell reads it and no message quotes it."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from seatrial import reading
from seatrial.errors import BadInput


def read_variables(path: Path) -> dict[str, str]:
    """Raises `BadInput` that names a bad line by its number."""
    try:
        text = reading.read_bytes(path, limit=2**20, what="file of variables").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    variables = {}
    for key, value, (source, line), error in parse_stream(io.StringIO(text, newline=None)):
        if key and key.isidentifier() and value is not None and "\0" not in value:
            variables[key] = value
        elif key or error:
            blank = source[: -len(source.lstrip())].count("\n")
            raise BadInput(f"{path}:{line + blank}: write this line as NAME='value', with both quotes")
    return variables
