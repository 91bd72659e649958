"""Turns a table's cells into numbers: those that are numbers already, lists of them, and text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollick.base.arrays import Array, Flags
from rollick.base.errors import InputError, brief, count_of
from rollick.data.datasets.values import Place, Values, refuse_rows

# Spreadsheets write flags in their user's language.
_TRUE = ("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant", "prawda", "истина")
_FALSE = ("false", "no", "falsch", "faux", "falso", "onwaar", "falskt", "fałsz", "ложь")
_WORDS = pa.array(_TRUE + _FALSE)
_DIGITS = pa.array(["1"] * len(_TRUE) + ["0"] * len(_FALSE))
# "(0.5)" and "(0,5)" are an accountant's negative numbers, and not tuples.
_LIST = r"(?s)^(\[.*\]|\(.*, .*\)|(array|tensor)\(\[.*\))$"
_WRAPPING = r"np\.\w+|array|tensor|,\s*dtype=[\w.]+|[()]"


class Batch(NamedTuple):
    """Some rows of a table. The fields of a struct are columns of their own, with dotted names."""

    columns: dict[str, Any]
    place: Place
    decimal_comma: bool = False

    def take(self, rows: Array) -> "Batch":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Batch(columns, lambda index: self.place(int(rows[index])), self.decimal_comma)

    def blank(self, name: str) -> Flags:
        cells = _plain(self.columns[name])
        if _is_text(cells):
            return to_numpy(pc.equal(trimmed(cells), "").fill_null(True))
        return to_numpy(cells.is_null(nan_is_null=True))

    def labels(self, name: str) -> Array:
        """Values of any type, which are only compared."""
        refuse_rows(self.blank(name), self.place, f"{name} is empty.")
        cells = _plain(self.columns[name])
        if pa.types.is_nested(cells.type):
            raise InputError(f"{self.place(0)}: {name} holds {cells.type}, but it must be a number or a text.")
        return to_numpy(trimmed(cells) if _is_text(cells) else cells)

    def values(self, names: Sequence[str], shape: tuple[int, ...] | None = None) -> Values:
        """These columns side by side. `shape` is what they should add up to, if that is known."""
        arrays = [self._numbers(name, shape if len(names) == 1 else None) for name in names]
        widths = [(name, array.shape[1]) for name, array in zip(names, arrays, strict=True)]
        return Values(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1), self.place, widths)

    def _numbers(self, name: str, shape: tuple[int, ...] | None) -> Array:
        cells = _plain(self.columns[name])
        count = len(cells)
        lengths: list[int] = []

        def place(index: int) -> str:
            return self.place(index // max(1, len(cells) // count))

        def refuse_nulls() -> None:
            if cells.null_count:
                problem = "has an empty value or NaN in its list" if lengths else "is empty or NaN"
                refuse_rows(to_numpy(cells.is_null()), place, f"{name} {problem}.")

        refuse_nulls()
        if _is_text(cells) and pc.match_substring_regex(pc.utf8_trim_whitespace(cells[:1]), _LIST)[0].as_py():
            cells = _split(cells, name, place)
        while _is_list(cells):
            wanted = None if lengths or _is_list(cells.flatten()) else shape
            lengths.append(_common_length(pc.list_value_length(cells), wanted, name, place))
            cells = _plain(cells.flatten())
            refuse_nulls()
        if shape and len(shape) > 1 and len(lengths) > 1 and tuple(lengths) != shape:
            raise InputError(f"{place(0)}: {name} has shape {tuple(lengths)}, but its space has shape {shape}.")
        kind = cells.type
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            width = _common_length(pc.binary_length(cells), shape, name, place)
            return np.frombuffer(b"".join(cells.to_pylist()), np.uint8).reshape(count, width * len(cells) // count)
        if _is_text(cells):
            cells = _parse(cells, self.decimal_comma and not lengths, name, place)
        elif pa.types.is_decimal(kind) or pa.types.is_null(kind):
            cells = cells.cast(pa.float64())
        elif not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            raise InputError(f"{place(0)}: {name} holds {kind}, but it must hold numbers.")
        return to_numpy(cells).reshape(count, len(cells) // count)


def to_numpy(cells: Any) -> Array:
    array: Array = cells.to_numpy(zero_copy_only=False)
    return array


def trimmed(cells: Any) -> Any:
    """Texts without padding, and without the quotes that a parser keeps when padding comes before them."""
    return pc.utf8_trim(cells, ' \t\n\r"\xa0\u202f\u3000')


def flattened(table: Any) -> dict[str, Any]:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}


def _plain(cells: Any) -> Any:
    """The same values, in the usual one of the types that Arrow has for them."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return cells.cast(pa.string())
    if pa.types.is_fixed_size_binary(cells.type) or pa.types.is_binary_view(cells.type):
        return cells.cast(pa.large_binary())
    return cells


def _is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type))


def _is_list(cells: Any) -> bool:
    is_map = pa.types.is_map(cells.type)  # which Arrow counts among the lists
    return isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and not is_map


def _common_length(measured: Any, shape: tuple[int, ...] | None, name: str, place: Place) -> int:
    lengths = to_numpy(measured)
    if len(lengths) and (lengths != lengths[0]).any():
        usual = int(np.bincount(lengths).argmax() if shape is None else np.prod(shape))
        odd = int((lengths != usual).argmax())
        others = "other rows have" if shape is None else "it must have"
        raise InputError(f"{place(odd)}: {name} has {count_of(int(lengths[odd]), 'value')}, but {others} {usual:,}.")
    return int(lengths[0]) if len(lengths) else 0


def _split(cells: Any, name: str, place: Place) -> Any:
    """Lists of texts, from lists as Python and NumPy print them."""
    cells = pc.utf8_trim_whitespace(cells)
    bracketed = pc.all(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]"))).as_py()
    if not bracketed and not (listed := to_numpy(pc.match_substring_regex(cells, _LIST))).all():
        row = int(listed.argmin())
        shown = brief(cells[row].as_py()) if cells[row].as_py() else "empty"
        raise InputError(f"{place(row)}: {name} is {shown}, but it must be a list of numbers, as in [0.1, 0.2].")
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, _WRAPPING, "")
    cells = pc.ascii_trim_whitespace(pc.replace_substring(pc.replace_substring(cells, "[", " "), "]", " "))
    has_commas = pc.match_substring(cells, ",")
    if not pc.all(has_commas).as_py():
        cells = pc.if_else(has_commas, cells, pc.binary_join(pc.ascii_split_whitespace(cells), ","))
    return pc.split_pattern(cells, ",")


def _cast(cells: Any) -> Any:
    """None unless every text is a number."""
    try:
        cells[:16].cast(pa.float64())  # a cast goes on after a failure, and each one is slow
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _parse(original: Any, decimal_comma: bool, name: str, place: Place) -> Any:
    """Numbers from texts. Each clean-up is slow, so it is tried only if the texts need it."""
    cells = original
    if decimal_comma:  # a point may then group thousands, and must not pass
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if (numbers := _cast(cells)) is not None:
        return numbers
    cells = trimmed(cells)
    if (numbers := _cast(cells)) is not None:
        return numbers
    cells = pc.coalesce(_DIGITS.take(pc.index_in(pc.utf8_lower(cells), _WORDS)), cells)
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if (numbers := _cast(cells)) is not None:
        return numbers
    start, stop = 0, len(cells)  # a bisection finds the first text that is no number
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _cast(cells[start:middle]) is None else (middle, stop)
    raise InputError(f"{place(start)}: {name} {_fault(original[start].as_py().strip(), decimal_comma)}")


def _fault(text: str, decimal_comma: bool) -> str:
    if not text:
        return "is empty, but it must be a number."
    hint = ""
    if text == "...":
        hint = " NumPy shortens long arrays when it prints them: write array.tolist() instead."
    elif text.lstrip("+-").translate(dict.fromkeys(map(ord, ".,' \xa0\u202f"))).isdigit():
        mark = "comma" if decimal_comma else "point"
        hint = f" The decimal mark here is the {mark}. Save the numbers with that one, without thousands separators."
    return f"holds {brief(text)}, which is not a number.{hint}"
