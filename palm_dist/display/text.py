"""Numbers and labels as text."""

import re

LONGEST_LABEL = 32
_KEPT_AT_END = 11
# A sum, a range or a date. Longer runs of digits are identifiers, which may be cut anywhere.
_NUMBER = re.compile(r"[-−+<>$€£¥#]?(?<!\d)\d(?:[\d.,:/-]{0,10}\d)?(?!\d)%?")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def decimal(value: float, sign: str = "") -> str:
    """Three decimals, or two digits where those would be lost. `sign` may be "+"."""
    return f"{value:{sign}.3f}" if abs(value) >= 0.01 or not value else f"{value:{sign}#.2g}"


def shortened(label: str) -> str:
    """Long labels lose their middle, since they often differ only at one end.

    A number is never cut: a part of it would read as another number.
    """
    if len(label) <= LONGEST_LABEL:
        return label
    head, tail = LONGEST_LABEL - _KEPT_AT_END - 1, len(label) - _KEPT_AT_END
    for number in _NUMBER.finditer(label):
        head = number.end() if number.start() < head < number.end() else head
        tail = number.start() if number.start() < tail < number.end() else tail
    return f"{label[:head]}…{label[tail:]}" if tail - head > 1 else label
