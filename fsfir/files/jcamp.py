"""Read JCAMP-DX spectra, and verify each against NPOINTS, FIRSTY and its check values."""

import re

import numpy as np
import pandas as pd

from fsfir.files.options import check_count
from fsfir.files.sheet import Sheet
from fsfir.files.text import Floats

SUFFIXES = (".jdx", ".dx", ".jcamp", ".jcm")

# In compressed data, a letter replaces the sign and first digit of a value (SQZ), of a difference
# from the previous value (DIF), or of the number of occurrences of the previous token (DUP).
_SQZ = dict(zip("ihgfedcba@ABCDEFGHI", range(-9, 10), strict=True))
_DIF = dict(zip("rqponmlkj%JKLMNOPQR", range(-9, 10), strict=True))
_DUP = dict(zip("STUVWXYZs", range(1, 10), strict=True))
_FIRST_DIGITS = {**_SQZ, **_DIF, **_DUP, "?": "nan"}
_PLAIN_TOKEN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[^\s,;]")
_COMPRESSED_TOKEN = re.compile(r"[+-]?[\d.]+(?:[eE][+-]\d+)?|[@%A-Za-s][\d.]*|[^\s,;]")


def read_jcamp(data: bytes, name: str) -> list[tuple[str, Sheet]]:
    """Return the title and the two-column table of each spectrum in `data`."""
    text = "\n".join(line.partition("$$")[0] for line in re.split("[\r\n]", data.decode("latin1")))
    blocks: list[dict[str, str]] = [{}]
    for record in re.split(r"(?m)^[\s\xef\xbb\xbf]*?##", text)[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()  # These characters are not significant.
        if label in ("TITLE", "END"):
            blocks.append({})
        blocks[-1][label] = value.strip()
    if any("NTUPLES" in block for block in blocks):
        raise ValueError(f"{name} uses NTUPLES, which fsfir does not read; export it as XYDATA.")
    spectra = []
    for block in (block for block in blocks if block.keys() & {"XYDATA", "XYPOINTS"}):
        try:
            x, y = _decode_block(block, name)
        except KeyError as error:
            raise ValueError(f"{name} has no ##{error.args[0]}; export it again.") from None
        except ValueError as error:
            raise ValueError(f"{name} fails its checks: {error}; export it again.") from None
        labels = [block.get(key, key[0]).lower() for key in ("XUNITS", "YUNITS")]
        title = block.get("TITLE", "").encode("latin1").decode(errors="replace")
        cells = pd.DataFrame({1: x, 2: y}, range(1, len(y) + 1))
        spectra.append((title, Sheet(name, labels, cells)))
    if not spectra:
        raise ValueError(f"{name} has no XYDATA or XYPOINTS; export the spectrum in that form.")
    return spectra


def _decode_block(block: dict[str, str], name: str) -> tuple[Floats, Floats]:
    block = {"XFACTOR": "1", "YFACTOR": "1"} | block

    def parse_number(label: str) -> float:
        return float(block[label].replace(",", "."))

    form, _, body = block.get("XYDATA", block.get("XYPOINTS", "")).partition("\n")
    if "++" in form:
        check_count(count := int(parse_number("NPOINTS")), "rows", name)
        y = np.array(_decode_ordinates(body, count))
        x = np.linspace(parse_number("FIRSTX"), parse_number("LASTX"), len(y))
    elif re.fullmatch(r"\(XY(\.\.XY)?\)", form.replace(" ", "").upper()):
        numbers = np.array(_PLAIN_TOKEN.findall(body), dtype=object)
        numbers = np.where(numbers == "?", "nan", numbers).astype(float)
        x, y = numbers[: len(numbers) // 2 * 2].reshape(-1, 2).T
        x = x * parse_number("XFACTOR")
    else:
        raise ValueError(f"the variable list {form} is not supported")
    if not len(y) or ("NPOINTS" in block and len(y) != parse_number("NPOINTS")):
        raise ValueError(f"NPOINTS declares {block['NPOINTS']} points, and there are {len(y)}")
    y = y * parse_number("YFACTOR")
    # FIRSTY is rounded independently of the table.
    tolerance = abs(parse_number("YFACTOR")) + 0.01 * np.fmax.reduce(np.abs(y))
    if block.get("FIRSTY") and abs(y[0] - parse_number("FIRSTY")) > tolerance:
        raise ValueError(f"FIRSTY is {block['FIRSTY']}, and the first value is {y[0]:g}")
    return x, y


def _decode_ordinates(body: str, count: int) -> list[float]:
    """Decode lines of an abscissa followed by ordinates. `count` bounds the repetitions."""
    tokenizer = _COMPRESSED_TOKEN if re.search(r"[@%A-DF-Za-df-s]", body) else _PLAIN_TOKEN
    lines = [tokens for tokens in map(tokenizer.findall, body.split("\n")) if tokens[1:]]
    values: list[float] = []
    difference = None
    for line_number, (abscissa, *tokens) in enumerate(lines, start=1):
        # A line that ends in a difference is followed by a copy of its last value, as a check.
        has_check_value = difference is not None
        start = len(values)
        for token in tokens:
            number = float(f"{_FIRST_DIGITS.get(token[0], token[0])}{token[1:]}")
            if token[0] not in _DIF and token[0] not in _DUP:
                difference = None
                values.append(number)
                continue
            if not values or (token[0] in _DUP and len(values) + number > count + 2):
                raise ValueError(f"{token!r} on the line at {abscissa} lies outside NPOINTS")
            difference = number if token[0] in _DIF else difference
            for _ in range(1 if token[0] in _DIF else int(number) - 1):
                values.append(values[-1] + (difference or 0))
        if has_check_value:
            check_value = values.pop(start)
            is_terminator = line_number == len(lines) and tokens == ["@"]  # Some writers end in 0.
            if abs(check_value - values[start - 1]) > 0.5 and not is_terminator:
                raise ValueError(f"the check value on the line at {abscissa} does not match")
    return values
