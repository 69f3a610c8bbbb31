"""The reading of a number that is written as text, with thousands marks, either decimal mark, or a currency."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

MISSING = ("", "null", "na", "n/a", "#n/a", "nan", "none", "\\n", "-", "inf", "-inf", "(not set)")
LONGEST = 64
_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW KWD MAD MXN"
    " MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_CURRENCY = rf"[A-Z]{{0,2}}[$¢-¥฿₠-₿￥円元원]|{'|'.join(_CODES.split())}|[kK]r\.?|zł|Kč|Ft|Fr\.|Rs\.?|Rp|lei|руб\.?"
_AMOUNT = re.compile(
    rf"([+−-]?) ?({_CURRENCY})? ?([+−-]?)([0-9.,][0-9.,'’ ]*?)([eE][+-]?[0-9]+)?(?:[.,][–-])? ?({_CURRENCY})?"
)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}'’ ][0-9]{{2,3}})*[{other}'’ ][0-9]{{3}})(?:[{mark}]([0-9]*))?"
    )
    for mark, other in (".,", ",.")
}


class Amount(NamedTuple):
    readings: dict[str, float]  # its value under each decimal mark that fits
    currency: str | None = None


def read(written: str) -> Amount:
    """Return the ways to read a number. Text that is not one has none."""
    if len(written) > LONGEST or not (found := _AMOUNT.fullmatch(" ".join(written.split()))):
        return Amount({})
    sign, readings = "-" if {found[1], found[3]} & set("-−") else "", {}
    for mark, pattern in _DIGITS.items():
        if (digits := pattern.fullmatch(found[4])) and (digits[1] or digits[2]):
            readings[mark] = float(f"{sign}{re.sub('[^0-9]', '', digits[1])}.{digits[2] or 0}{found[5] or ''}")
    return Amount(readings, found[6] or found[2])


def decimal_marks(cells: Iterable[object]) -> set[str]:
    """Return the decimal marks of those cells that can be read with only one."""
    readings = (read(cell).readings for cell in {cell for cell in cells if isinstance(cell, str)})
    return {mark for each in readings if len(each) == 1 for mark in each}
