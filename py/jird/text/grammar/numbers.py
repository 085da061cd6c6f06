"""The numerals of a range of numbers, or of the multiples in one."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cache

from jird.errors import UnsupportedError
from jird.text.grammar.rules import NOTHING, Grammar, either, one_of, optional, ranges_of, repeat

MAX_DIGITS = 20  # before the point, unless a bound has more
PLACES = 17  # after the point
BOUNDED_PLACES = 9  # in a range, unless a bound has more
MULTIPLE_DIGITS = 12  # before the point of a multiple, unless a bound or the step has more
MAX_REMAINDERS = 2500  # rules for the multiples of one step


def _digit(low: int = 0, high: int = 9) -> str:
    return one_of(((0x30 + low, 0x30 + high),))


def numerals(least: float | None, most: float | None, whole: bool) -> str | None:
    """The grammar of the numbers between two inclusive bounds, or None if there are none."""
    bounds = [Decimal(str(bound)) for bound in (least, most) if bound is not None]
    if not bounds and not whole:
        fraction, exponent = repeat(_digit(), 1, PLACES), repeat(_digit(), 1, 2)
        start = either(['"0"', f"{_digit(1)} {repeat(_digit(), 0, MAX_DIGITS - 1)}"])
        return f'"-"? {start} ("." {fraction})? (("e" | "E") ("+" | "-")? {exponent})?'
    places = 0 if whole else places_for(*map(float, bounds))
    low, high = _in_units(least, most, max([MAX_DIGITS, *(bound.adjusted() + 2 for bound in bounds)]), places)
    if low > high:
        return None
    negative = [f'"-" {_magnitudes(max(-high, 1), -low, places)}'] if low < 0 else []
    return either(negative + ([_magnitudes(max(low, 0), high, places)] if high >= 0 else []))


def multiples(
    grammar: Grammar, step: float, least: float | None, most: float | None, whole: bool
) -> str | None:
    """The rule for the multiples of `step` between two inclusive bounds, or None if there are none."""
    exact = Fraction(str(step))
    places = 0 if whole else max(-int(Decimal(str(step)).normalize().as_tuple().exponent), 0)
    unit = exact.numerator if whole else int(exact * 10**places)  # as all below, in units of the last place

    @cache
    def digits(length: int, first: int, last: int) -> str:
        """The rule for `first`, `first + unit` and so on up to `last`, each written in `length` digits."""
        if not length:
            return NOTHING
        if digits.cache_info().currsize > MAX_REMAINDERS:
            raise UnsupportedError(
                f"Jird cannot enforce multipleOf {step} so widely. Bound the number closely."
            )
        size, leading = 10 ** (length - 1), dict[str, str]()
        for digit in range(10):
            if span := within(max(first, digit * size), min(last, digit * size + size - 1), first):
                rest = digits(length - 1, span[0] - digit * size, span[1] - digit * size)
                leading[rest] = leading.get(rest, "") + str(digit)
        body = either(f"{one_of(ranges_of(each))} {rest}" for rest, each in leading.items())
        body = f'"." {body}' if length == places else body
        return grammar.rule(optional(body) if length <= places and first == 0 else body)

    def within(low: int, high: int, start: int = 0) -> tuple[int, int] | None:
        """The first and the last number from `low` to `high` that is `start` plus a multiple."""
        first, last = low + (start - low) % unit, high - (high - start) % unit
        return (first, last) if first <= last else None

    def magnitudes(low: int, high: int) -> list[str]:
        spans = {
            length: within(max(low, 10 ** (length - 1) * (length > places + 1)), min(high, 10**length - 1))
            for length in range(places + 1, max(len(str(high)), places + 1) + 1)
        }
        return [digits(length, *span) for length, span in spans.items() if span]

    given = [Decimal(str(each)).adjusted() + 2 for each in (step, least, most) if each is not None]
    low, high = _in_units(least, most, max(MULTIPLE_DIGITS, *given), places)
    options = [f'"-" {each}' for each in magnitudes(max(-high, 1), -low)] + magnitudes(max(low, 0), high)
    return either(options) if options else None


def _in_units(least: float | None, most: float | None, digits: int, places: int) -> tuple[int, int]:
    """Bounds in units of the last place. A missing one is as far as so many digits before the point go."""
    largest = 10 ** (digits + places) - 1
    low = -largest if least is None else math.ceil(Fraction(str(least)) * 10**places)
    return low, largest if most is None else math.floor(Fraction(str(most)) * 10**places)


def places_for(*bounds: float) -> int:
    """The decimal places needed to write every bound."""
    return max([BOUNDED_PLACES, *(-int(Decimal(str(bound)).as_tuple().exponent) for bound in bounds)])


def _magnitudes(low: int, high: int, places: int) -> str:
    """`low` and `high` count units of the last place."""
    first, last = (str(bound).zfill(places + 1) for bound in (low, high))
    shortest, longest = len(first) - places, len(last) - places
    if shortest == longest:
        return _between(first, last, shortest)
    options = [_between(first, "9" * len(first), shortest)]
    if last.strip("9"):
        options.append(_between("1".ljust(len(last), "0"), last, longest))
        longest -= 1
    if longest > shortest:
        options.append(f"{_digit(1)} {repeat(_digit(), shortest, longest - 1)} {_any(0, places)}")
    return either(options)


def _between(low: str, high: str, whole: int) -> str:
    """Digits of one length, with the point after `whole` of them. Final zeros may be left off."""
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if not low.strip("0") and not high.strip("9"):
        return _any(whole, len(low) - max(whole, 0))
    first, last = int(low[0]), int(high[0])
    if first == last:
        branches = [(first, first, low[1:], high[1:])]
    else:
        start, end = first + (low[1:] != zeros), last - (high[1:] != nines)
        branches = [(start, end, zeros, nines)] * (start <= end)
        branches += [(first, first, low[1:], nines)] * (start > first)
        branches += [(last, last, zeros, high[1:])] * (end < last)
    rest = either(f"{_digit(a, b)} {_between(below, above, whole - 1)}" for a, b, below, above in branches)
    rest = f'"." {rest}' if whole == 0 else rest
    return optional(rest) if whole <= 0 and not low.strip("0") else rest


def _any(whole: int, places: int) -> str:
    if whole < 0:
        return repeat(_digit(), 0, places)
    fraction = optional(f'"." {repeat(_digit(), 1, places)}') if places else NOTHING
    return f"{repeat(_digit(), whole, whole)} {fraction}"
