"""IBANs, by their country's length and their checksum."""

from collections.abc import Iterator
from string import ascii_lowercase

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import any_of, pattern
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_COUNTRIES = {
    15: "no",
    16: "be",
    18: "dk fi fk fo gl nl sd",
    19: "mk si",
    20: "at ba ee kz lt lu mn xk",
    21: "ch hr li lv",
    22: "bg bh cr de gb ge ie me rs va",
    23: "ae gi il iq om so tl",
    24: "ad cz es md pk ro sa se sk tn vg",
    25: "ly pt st",
    26: "ir is tr",
    27: "bi dj fr gr it mc mr sm",
    28: "al az by cy do gt hn hu lb ma ni pl sv",
    29: "br eg ps qa ua",
    30: "jo kw mu ye",
    31: "mt sc",
    32: "lc",
    33: "ru",
}
_BY_LENGTH = "|".join(
    rf"{any_of(countries.split())} ?\d\d(?:[ .\n-]{{0,2}}+[a-z\d]){{{length - 4}}}"
    for length, countries in _COUNTRIES.items()
)
# A look-ahead, so that a failed candidate does not swallow the start of a real one.
_IBAN = pattern(rf"(?:\b|(?<=iban)|(?<=_))(?=[a-z]{{2}} ?\d\d)(?=({_BY_LENGTH})(?![a-z\d]))")
_SEPARATORS = str.maketrans("", "", " .\n-")
_AS_DIGITS = str.maketrans({letter: str(value) for value, letter in enumerate(ascii_lowercase, 10)})


def find(text: Text) -> Iterator[Finding]:
    if text.digits < 8:
        return
    for match in _IBAN.finditer(text.numbers):
        iban = match[1].translate(_SEPARATORS)
        if int((iban[4:] + iban[:4]).translate(_AS_DIGITS)) % 97 == 1:
            yield Finding(*match.span(1), Kind.IBAN)
