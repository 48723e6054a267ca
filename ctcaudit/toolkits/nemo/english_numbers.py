"""Whole numbers in English, with the commas, hyphens and "and" of the library that NeMo uses."""

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred"))


def in_words(number: int) -> str:
    """A number from 0 to under a trillion.

    >>> in_words(1987), in_words(2005)
    ('one thousand, nine hundred and eighty-seven', 'two thousand and five')
    """
    if number < 20:
        return _SMALL[number]
    if number < 100:
        tens, units = divmod(number, 10)
        return _TENS[tens - 2] + (f"-{_SMALL[units]}" if units else "")
    size, name = next(scale for scale in _SCALES if number >= scale[0])
    count, rest = divmod(number, size)
    if not rest:
        return f"{in_words(count)} {name}"
    return f"{in_words(count)} {name}{' and' if rest < 100 else ','} {in_words(rest)}"
