"""The kernel that turns lines of text into events.

Table libraries go through float64, which cannot hold Unix seconds to the microsecond for certain,
and cannot resume at a byte. Here a number is digits and a power of ten, so times are exact.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="assignment, arg-type, return-value"

import numpy as np
from numba import njit, uint64

IGNORED = 4
NOT_A_NUMBER, CELL_COUNT, FRACTION, FRACTIONAL_TIME = 1, 2, 3, 4

_LF, _CR, _TAB, _SPACE, _QUOTE, _HASH, _PERCENT = b'\n\r\t "#%'
_SLASH, _BANG, _QUERY = b"/!?"
_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _E = b"+-.,0e"
_TRUE, _FALSE, _ON, _OFF = (int.from_bytes(word) for word in (b"true", b"false", b"on", b"off"))
_LOWER_CASE = 0x20
_POWERS = 10 ** np.arange(19)
_ONE = uint64(1)


@njit(cache=True, nogil=True)
def count_line_ends(data: np.ndarray) -> int:
    count = 0
    for i in range(len(data)):
        count += (data[i] == _LF) | (data[i] == _CR)
    return count


@njit(cache=True, nogil=True)
def _starts_comment(data: np.ndarray, at: int) -> bool:
    """A spreadsheet's error, such as #REF! or #N/A, is a bad cell and no comment."""
    if data[at] != _HASH:
        return data[at] == _PERCENT
    end = at + _ONE
    while ord("A") <= data[end] <= ord("Z") or data[end] == _ZERO:
        end += _ONE
    return end == at + _ONE or not (
        data[end] == _SLASH or data[end] == _BANG or data[end] == _QUERY
    )


@njit(cache=True, nogil=True)
def _past_padding(data: np.ndarray, at: int, separator: int) -> int:
    while data[at] == _SPACE or data[at] == _QUOTE or (data[at] == _TAB and separator != _TAB):
        at += _ONE
    return at


@njit(cache=True, nogil=True)
def _any_number(data: np.ndarray, at: int, separator: int, places: int) -> tuple[int, int, int]:
    """A number times 10^places, rounded; where it ends; and a fault, FRACTION if it had one."""
    sign = -1 if data[at] == _MINUS else 1
    at += uint64(data[at] == _MINUS or data[at] == _PLUS)
    digits, seen, power, after_point = 0, 0, 0, 0
    while True:
        digit = np.int64(data[at]) - _ZERO
        if 0 <= digit <= 9:
            seen += 1
            if digits < 4 * 10**17:
                digits, power = digits * 10 + digit, power - after_point
            else:
                power += 1 - after_point
        elif not after_point and (data[at] == _POINT or (data[at] == _COMMA != separator)):
            after_point = 1
        else:
            break
        at += _ONE
    if not seen:
        word = 0
        while ord("a") <= data[at] | _LOWER_CASE <= ord("z") and word < 2**48:
            word, at = word << 8 | data[at] | _LOWER_CASE, at + _ONE
        is_on, is_off = word == _TRUE or word == _ON, word == _FALSE or word == _OFF  # noqa: SIM109
        return int(is_on), at, 0 if is_on or is_off else NOT_A_NUMBER
    if data[at] | _LOWER_CASE == _E:
        at += _ONE
        direction, exponent = -1 if data[at] == _MINUS else 1, 0
        at += uint64(data[at] == _MINUS or data[at] == _PLUS)
        if not 0 <= np.int64(data[at]) - _ZERO <= 9:
            return 0, at, NOT_A_NUMBER
        while 0 <= np.int64(data[at]) - _ZERO <= 9:
            exponent, at = min(exponent * 10 + np.int64(data[at]) - _ZERO, 999), at + _ONE
        power += direction * exponent
    fault = FRACTION if digits and power < 0 and (power < -18 or digits % _POWERS[-power]) else 0
    power += places
    if digits == 0 or power < -18:
        return 0, at, fault
    if power < 0:
        return sign * ((digits + _POWERS[-power] // 2) // _POWERS[-power]), at, fault
    if power > 18 or digits > 2**62 // _POWERS[power]:
        return 0, at, NOT_A_NUMBER
    return sign * digits * _POWERS[power], at, fault


@njit(cache=True, nogil=True)
def parse(
    data: np.ndarray,
    separator: int,
    roles: np.ndarray,
    time_places: int,
    whole_times: bool,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> tuple[int, int, int, int]:
    """Parse up to any faulty line. Returns the rows, bytes and lines before it, and the fault.

    `data` ends with a line feed, which stops every inner loop. `roles` says whether each column is
    t, x, y or p (0 to 3) or IGNORED. Blank lines and comments are passed over.
    """
    values = np.zeros(IGNORED + 1, np.int64)
    count, lines, at = 0, 0, uint64(0)
    while at < uint64(len(data)):
        line_start, column, found, fault = at, 0, 0, 0
        is_comment = _starts_comment(data, at)
        while not is_comment and not fault:
            role = roles[column] if column < len(roles) else IGNORED
            cell_start, value = at, 0
            while uint64(data[at] - _ZERO) <= uint64(9):
                value, at = value * 10 + np.int64(data[at] - _ZERO), at + _ONE
            ends_cell = data[at] == separator or data[at] == _LF or data[at] == _CR
            is_plain = ends_cell and at - cell_start - _ONE < uint64(18)
            if is_plain and column < len(roles) and (role != 0 or time_places == 0):
                values[role], found = value, found + (role != IGNORED)
            else:
                at = _past_padding(data, cell_start, separator)
                if data[at] == separator or data[at] == _LF or data[at] == _CR:
                    pass  # a blank cell, which `found` tells of
                elif column >= len(roles):
                    fault = CELL_COUNT
                elif role == IGNORED:
                    quoted = data[cell_start] == _QUOTE
                    while (quoted or data[at] != separator) and _LF != data[at] != _CR:
                        quoted, at = quoted != (data[at] == _QUOTE), at + _ONE
                else:
                    value, at, fault = _any_number(data, at, separator, time_places * (role == 0))
                    if role == 0 and fault == FRACTION:
                        fault = FRACTIONAL_TIME if whole_times else 0
                    values[role], found = value, found + 1
                    end, at = at, _past_padding(data, at, separator)
                    if separator == _SPACE and at > end and _LF != data[at] != _CR:
                        at -= _ONE
                    elif data[at] != separator and _LF != data[at] != _CR:
                        fault = fault or NOT_A_NUMBER
            if data[at] == _LF or data[at] == _CR:
                break
            at, column = at + _ONE, column + 1
        if not fault and found and found < 4:
            fault = CELL_COUNT if column + 1 < len(roles) else NOT_A_NUMBER
        if (
            not fault
            and found
            and (max(abs(values[1]), abs(values[2])) >= 2**31 or abs(values[3]) > 127)
        ):
            fault = NOT_A_NUMBER
        if fault:
            return count, np.int64(line_start), lines, fault
        if found:
            t[count], x[count], y[count], p[count] = values[0], values[1], values[2], values[3]
            count += 1
        while data[at] != _LF and data[at] != _CR:
            at += _ONE
        at += _ONE + uint64(data[at] == _CR and data[at + _ONE] == _LF)
        lines += 1
    return count, len(data), lines, 0
