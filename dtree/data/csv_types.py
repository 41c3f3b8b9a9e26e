"""Gives a CSV column its type from all of its values, so that their order cannot matter."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dtree.data import spellings
from dtree.data.spellings import (
    BOOLEAN,
    DATE_SPELLINGS,
    NUMBER_SPELLINGS,
    NUMBERS,
    TIME,
    Spelling,
    clean,
    try_cast,
)

_EVERY = (*NUMBER_SPELLINGS, *DATE_SPELLINGS, BOOLEAN, TIME)
# With this share of numbers or dates, the other values are taken for mistakes.
_NEARLY_ALL = 0.9
_FEW_WORDS = 3
_AS_TEXT = "to read it as categories, list it in `categorical_features`"


@dataclass
class Census:
    """What some values of a column could be. Each example is a value and its file."""

    fits: frozenset[Spelling] = frozenset(_EVERY)
    n_values: int = 0
    n_numbers: int = 0
    n_dates: int = 0
    n_measurements: int = 0  # Such as "12 kg".
    padded: bool = False  # Whether an integer has leading zeros, as codes do.
    units: frozenset[str] = frozenset()
    words: dict[str, str] = field(default_factory=dict)  # A few that are neither number nor date.
    unclear: str = ""  # A value whose meaning depends on the reading.
    misfits: dict[str, str] = field(default_factory=dict)  # A value that rules out each reading.

    def __add__(self, later: "Census") -> "Census":
        words = self.words | {k: v for k, v in later.words.items() if k not in self.words}
        return Census(
            self.fits & later.fits,
            self.n_values + later.n_values,
            self.n_numbers + later.n_numbers,
            self.n_dates + later.n_dates,
            self.n_measurements + later.n_measurements,
            self.padded or later.padded,
            self.units | later.units,
            dict(list(words.items())[: _FEW_WORDS + 1]),
            self.unclear or later.unclear,
            later.misfits | self.misfits,
        )

    @property
    def readings(self) -> list[str]:
        return list(dict.fromkeys(each.reading for each in _EVERY if each in self.fits))


def take_census(text: pa.Array, origin: str, missing: Sequence[str]) -> Census:
    text = text.drop_null()
    if not missing and (census := _plain_numbers(text, origin)):
        return census
    if try_cast(clean(text[:16], missing, typed=True), pa.float64()) is not None:
        if census := _plain_numbers(clean(text, missing, typed=True).drop_null(), origin):
            return census
    values, counts = pc.value_counts(text).flatten()
    values = clean(values, missing, typed=True)
    return _any_values(values.drop_null(), counts.filter(values.is_valid()), origin)


def _example(text: pa.Array, origin: str, pattern: str, matching: bool = True) -> str:
    """The first value that matches the pattern, or that does not."""
    for part in (text[:16], text):
        place = pc.index(pc.match_substring_regex(part, pattern), matching).as_py()
        if place >= 0:
            return f"{text[place].as_py()!r:.60} in {origin}"
    return ""


def _plain_numbers(text: pa.Array, origin: str) -> Census | None:
    """The usual case, which a cast settles without a regular expression over every value."""
    if not len(text):
        return Census()
    census = Census(n_values=len(text), n_numbers=len(text))
    if (whole := try_cast(text, pa.int64())) is not None:
        census.padded = pc.any(
            pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
        ).as_py()
        if census.padded and try_cast(text, pa.float64()) is None:  # Hexadecimal.
            return None
        signed = pc.min(whole).as_py() < 0
        fits = [s for s in NUMBER_SPELLINGS if not (signed and s.type == pa.uint64())]
        census.fits = frozenset(fits)
        return census
    floats = try_cast(text, pa.float64())
    if floats is None or pc.any(pc.is_nan(floats)).as_py():
        return None
    # Digits in threes might be thousands, and digits alone a large integer.
    misfit = _example(text, origin, r"^[-+]?\d+(\.\d\d\d)*$|^[^.]*$", matching=False)
    if not misfit:
        return None
    census.fits, census.misfits = frozenset([Spelling("point", pa.float64())]), {"comma": misfit}
    census.unclear = misfit
    return census


def _any_values(values: pa.Array, counts: pa.Array, origin: str) -> Census:
    def matching(pattern: str) -> pa.Array:
        return pc.match_substring_regex(values, pattern)

    def count(mask: pa.Array) -> int:
        return pc.sum(counts.filter(mask), min_count=0).as_py()

    census = Census(frozenset(), pc.sum(counts).as_py())
    numbers = dates = pa.repeat(False, len(values))
    if count(matching(r"(?i)\d|^[-+]?inf")):
        numbers = matching(spellings.ANY_NUMBER)
        dates = pc.and_not(matching(spellings.ANY_DATE), matching(spellings.VERSION))
        census.n_numbers, census.n_dates = count(numbers), count(dates)
        census.n_measurements = count(matching(spellings.MEASUREMENT))
    words = values.filter(pc.invert(pc.or_(numbers, dates)))[: _FEW_WORDS + 1]
    census.words = dict.fromkeys(words.to_pylist(), origin)
    if census.n_numbers == census.n_values:
        census.unclear = _example(values, origin, "[.,]")
        census.padded = count(matching(r"^0\d")) > 0
        if count(matching(f"[{spellings.UNITS}]")):
            census.units = frozenset(u for u in spellings.UNITS if count(matching(f"[{u}]")))
        census.misfits = {
            reading: misfit
            for reading, pattern in NUMBERS.items()
            if (misfit := _example(values, origin, pattern, matching=False))
        }
        _try_spellings(census, values, origin, NUMBER_SPELLINGS)
    elif census.n_dates == census.n_values:
        census.unclear = _example(values, origin, spellings.UNCLEAR_DATE)
        _try_spellings(census, values, origin, DATE_SPELLINGS)
    elif count(matching("(?i)^(true|false)$")) == census.n_values:
        census.fits = frozenset([BOOLEAN])
    elif count(matching(spellings.TIME_OF_DAY)) == census.n_values:
        try:
            spellings.parse(values, TIME)
            census.fits = frozenset([TIME])
        except pa.ArrowInvalid:
            pass
    return census


def _try_spellings(census: Census, values: pa.Array, origin: str, tried: list[Spelling]) -> None:
    for reading in {spelling.reading for spelling in tried} - census.misfits.keys():
        own = [spelling for spelling in tried if spelling.reading == reading]
        plain = spellings.rewrite(values, reading)
        fits = [spelling for spelling in own if try_cast(plain, spelling.type) is not None]
        census.fits |= set(fits)
        if not fits:
            place = max(_first_failure(plain, spelling.type) for spelling in own)
            census.misfits[reading] = f"{values[place].as_py()!r:.60} in {origin}"


def _first_failure(text: pa.Array, kind: pa.DataType) -> int:
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if try_cast(text[low:middle], kind) is None else (middle, high)
    return low


def choose_spelling(
    name: str, census: Census, preferred: Callable[[list[str]], str | None], may_be_text: bool
) -> Spelling | None:
    """The column's spelling, or None for text. `preferred` may settle which reading is meant."""
    readings = census.readings
    if not readings or len(census.units) > 1:
        if not may_be_text:
            _check_text(name, census)
        return None
    reading = preferred(readings) if len(readings) > 1 and census.unclear else readings[0]
    if reading is None and may_be_text:
        return None
    if reading is None:
        key = "decimal" if readings[0] in NUMBERS else "dates"
        doubt = "has decimals or thousands" if key == "decimal" else "has the day or month first"
        raise ValueError(
            f"Column {name!r} does not show whether {census.unclear} {doubt}. Set the Dask config "
            f"key dtree.csv.{key} (DASK_DTREE__CSV__{key.upper()}) to {' or '.join(readings)}."
        )
    return next(each for each in _EVERY if each in census.fits and each.reading == reading)


def _check_text(name: str, census: Census) -> None:
    """Numbers and dates are never taken for text in silence."""
    count, noun = max((census.n_numbers, "numbers"), (census.n_dates, "dates"))
    if count == census.n_values:
        seen = sorted(census.units) if len(census.units) > 1 else census.misfits.values()
        examples = " and ".join(dict.fromkeys(seen)) or "some with a time zone and some without"
        raise ValueError(
            f"Column {name!r} holds {noun} that are not all valid in one spelling: {examples}. "
            f"Correct them or, {_AS_TEXT}."
        )
    other = next((f"{word!r:.60} in {at}" for word, at in census.words.items()), "other values")
    if count >= _NEARLY_ALL * census.n_values:
        raise ValueError(
            f"Column {name!r} holds {count:,} {noun} but also {other}. Correct that, add it to "
            f"the Dask config key dtree.csv.missing or, {_AS_TEXT}."
        )
    mostly = 2 * (count + census.n_measurements) >= census.n_values
    if mostly or (count and len(census.words) <= _FEW_WORDS):
        warnings.warn(
            f"Column {name!r} has {noun} but is read as categories, because of {other}. If that "
            "is right, list it in `categorical_features`.",
            stacklevel=2,
        )


@dataclass(frozen=True)
class Converter:
    """Turns a column's text into its values."""

    spelling: Spelling | None
    missing: Sequence[str] = ()
    is_plain: bool = False  # Whether text that Arrow can cast means what Arrow takes it to.
    levels: tuple[str, ...] = ()  # Text that stays as it is, even if it looks padded or missing.

    def __call__(self, text: pa.Array) -> pa.Array:
        if self.spelling and self.is_plain:
            values = None if self.missing else try_cast(text, self.spelling.type)
            if values is None:
                values = try_cast(clean(text, self.missing, typed=True), self.spelling.type)
            if values is not None:
                return values
        encoded = text.dictionary_encode()
        distinct = clean(encoded.dictionary, self.missing, typed=self.spelling is not None)
        if self.spelling:
            return spellings.parse(distinct, self.spelling).take(encoded.indices)
        if self.levels:
            known = pc.is_in(encoded.dictionary, pa.array(self.levels))
            distinct = pc.if_else(known, encoded.dictionary, distinct)
        levels = distinct.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            levels.indices.take(encoded.indices), levels.dictionary
        )
