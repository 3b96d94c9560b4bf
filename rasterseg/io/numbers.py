"""Numbers in tables, as people type them and spreadsheets save them."""

import re
import unicodedata


def typed_number(text: str) -> float:
    """As `float`, also with a decimal comma and with marks between thousands, as in 1.234,5."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    grouped = re.fullmatch(r"([+-]?[1-9]\d{0,2}([ '’.,])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d*)?", text)
    # A single point or comma is the decimal mark.
    if grouped and (grouped[3] or grouped[2] not in ".," or text.count(grouped[2]) > 1):
        text = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    return float(text.replace(",", "."))
