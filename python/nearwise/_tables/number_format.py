"""How a column spells its numbers. Babel reads the digits, by one country's rules."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from babel import Locale
from babel.numbers import list_currencies, parse_decimal

from nearwise._base.state import Field, saved
from nearwise._typing import Array

#: A longer cell is no number or date, which bounds the time to find that out.
MAX_LENGTH = 64
#: One for each way to place the marks, as in 1,234,567.8 and 1.234.567,8 and 12,34,567.8.
_GROUP_MARKS = {"": ",", "en_US": ",", "de_DE": ".", "en_IN": ","}
_PARTS = re.compile(
    r"(\D*?)([.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*(?:[eE][+-]?\d+)?)(\D*|\D*[a-z][23]\W*)"
)
_SPACING = re.compile("[ '’]")
#: A cell without one of these has another size or meaning, so it cannot have left it out.
NEEDED_UNITS = ("k", "m", "b", "bn", "cr", "dr", "+")
#: Under a decimal point with three places, fewer cells than this share are whole.
_MAX_WHOLE_SHARE = 0.1
_SIGNS = re.compile(r"[\s()+-]")


@cache
def _locale(name: str) -> Locale:
    return Locale.parse(name)


@cache
def _currency_codes() -> set[str]:
    return list_currencies()


def _split(text: str) -> tuple[int, str, str] | None:
    """The sign, the digits with their marks, and the unit. None if it does not look like a number.

    Only a currency may lead, since letters before digits make a code, as in "B12".
    """
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if len(text) > MAX_LENGTH or not (parts := _PARTS.fullmatch(text)):
        return None
    before, digits, after = parts.groups()
    if digits[-1] in ".," and after.startswith("-"):  # "20.-" is a price without cents
        digits, after = digits[:-1], after.lstrip("-")
    if currency := _SIGNS.sub("", before):
        is_code = before.rstrip("(+-").endswith(" ") and currency in _currency_codes()
        if not (is_code or "Sc" in map(unicodedata.category, currency)):
            return None
    is_negative = "-" in before or after.endswith("-") or ("(" in before and ")" in after)
    unit = (currency + _SIGNS.sub("", after) + "+" * ("+" in after)).casefold()
    # "years" is "year", and "lbs." is "lb".
    unit = unit.removesuffix(".").removesuffix("s") if len(unit) > 2 else unit
    return -1 if is_negative else 1, digits, unit


@saved(
    "NumberFormat", locale=Field(str, holds=lambda it: it.locale in _GROUP_MARKS), unit=Field(str)
)
@dataclass(frozen=True)
class NumberFormat:
    #: Empty if no cell had a mark, and then it reads none that has.
    locale: str = "en_US"
    #: A currency, a per cent sign or a unit of measure. A cell may leave it out.
    unit: str = ""

    @classmethod
    def candidates(cls, texts: Sequence[str]) -> list["NumberFormat"]:
        """The usual one first. "1.200 €" is a whole number where other cells have no marks."""
        parts = list(filter(None, map(_split, texts)))
        units = Counter(unit for *_, unit in parts if unit).most_common(1)
        # A few cells of "5 or more" do not give the column a unit.
        unit = units[0][0] if units and 2 * units[0][1] > len(parts) else ""
        if not any(mark in digits for _, digits, _ in parts for mark in ".,"):
            return [cls("", unit)] if parts else []
        locales = ["en_US", "de_DE", "en_IN"]
        has_points = any("." in digits for _, digits, _ in parts)
        n_whole = sum(digits.isdigit() for _, digits, _ in parts)
        if unit not in ("", "$", "£") and has_points and n_whole > _MAX_WHOLE_SHARE * len(parts):
            locales.sort(key=lambda name: _GROUP_MARKS[name] != ".")
        return [cls(name, unit) for name in locales]

    def parse(self, texts: Sequence[str]) -> Array:
        """NaN for whatever is not in this format."""
        return np.fromiter(map(self._number, texts), np.float64, len(texts))

    def _number(self, text: str) -> float:
        mark = _GROUP_MARKS[self.locale]
        try:
            if (parts := _split(text)) is None:
                return float(text) if text.strip(" +-").isalpha() else np.nan  # "inf" is one
            sign, digits, unit = parts
            if unit != self.unit and (unit or self.unit in NEEDED_UNITS):
                return np.nan
            if not self.locale:
                return (
                    np.nan
                    if "." in digits or "," in digits
                    else sign * float(_SPACING.sub("", digits))
                )
            if mark == "," and digits.replace(".", "").isdigit():  # no rule to check, so sooner
                return sign * float(digits)
            digits = _SPACING.sub(mark, digits)
            return sign * float(parse_decimal(digits, _locale(self.locale), strict=True))
        except (ValueError, ArithmeticError):
            return np.nan
