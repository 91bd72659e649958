"""An input is a few named files, kept as a zip. A mutation changes one of them, mostly within its format."""

import copy
import io
import json
import math
import re
import zipfile
from contextlib import suppress
from pathlib import PurePath

import numpy as np
import safetensors.numpy

from rollick.base import yaml_text

NUMBERS = [0, 1, -1, 2, 3, 7, 255, 10**5, 2**31, 2**63, 10**30, 10**399, 0.5, -0.0, 1e-320, 1e39, 1e308]
NUMBERS += [math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "\0", "a\0b", "\ud800", "é", "²", "٣", "a.b", ".", "..", "/", "~", "~nobody", "*", "[", "x" * 300]
TEXTS += ["a:b", "a.py:b", "a@b", "@", "s3://", "s3://[", "http://[", "none", "auto", "nan", "1e999", "9" * 5000]
ODD = [*NUMBERS, *TEXTS, None, True, False, [], [[]], [None], [0], ["a"], [{}], [1, 2], {}, {"a": 1}, {1: 2}, {"": {}}]
_DTYPES = [np.bool_, np.uint8, np.int8, np.int32, np.int64, np.uint64, np.float16, np.float32, np.float64]
_MARKS = [*"\"',;\t|\n\r\0[]{}()#&*!-+:=. \ufeff\x1a\xa0", "\r\n", "sep=;\n", "1,5", "TRUE", "[1 2]", "<<: ", "---\n"]


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return out.getvalue()


def unzipped(data):
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
    return {}


def _places(value):
    """Each holder within nested dicts and lists, with a key of it."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _tree_of(content):
    with suppress(ValueError):
        return json.loads(content)
    return yaml_text.parse(content.decode(), "", foreign=True).value


class Mutator:
    """`words` are keys that the reader knows. `mutate_bytes` is libFuzzer's own mutation."""

    def __init__(self, seeds, words, mutate_bytes):
        self._words = words or ["a"]
        self._mutate_bytes = mutate_bytes
        self._pairs = [("a", 1)]
        for name, content in (file for files in seeds for file in files.items()):
            if name.endswith((".json", ".yaml")):
                with suppress(ValueError):
                    places = _places(_tree_of(content))
                    self._pairs += [(key, holder[key]) for holder, key in places if isinstance(key, str)]
        self._well_formed = {hash(content) for files in seeds for content in files.values()}
        self._by_suffix = {
            **dict.fromkeys((".json", ".yaml"), self._document),
            **dict.fromkeys((".parquet", ".arrow"), self._table),
            ".safetensors": self._tensors,
            ".hdf5": self._hdf5,
        }

    def mutate(self, files, random):
        """Files whose names start with _ tell the target what to do, and stay as they are."""
        self._random = random
        name = random.choice([name for name in files if not name.startswith("_")])
        content = files[name]
        change = self._by_suffix.get(PurePath(name).suffix, self._text)
        is_text = change in (self._text, self._document)
        # HDF5 and Arrow may crash when they are asked to rewrite a damaged file.
        if random.random() < 0.85 and (is_text or hash(content) in self._well_formed):
            for _ in range(5):
                with suppress(Exception):  # the change does not apply to what it met
                    changed = (self._text if is_text and random.random() < 0.1 else change)(content)
                    self._well_formed.add(hash(changed))
                    return files | {name: changed}
        return files | {name: self._mutate_bytes(content, len(content) + 16 * is_text or 1)}

    def _odd(self, options=ODD):
        return copy.deepcopy(self._random.choice(options))

    def _text(self, content):
        random = self._random
        text = content.decode(errors="surrogateescape")
        if random.random() < 0.04:
            return text.encode(random.choice(["utf-16", "utf-16-be", "utf-32", "cp1252"]), "replace")
        pieces = re.split(r"(\n)" if random.random() < 0.3 else r"([\s,;=\[\]]+)", text)
        at = random.randrange(len(pieces))
        ways = [str(self._odd()), self._odd(_MARKS), random.choice(pieces), self._odd(self._words), ""]
        ways += [pieces[at] + self._odd(_MARKS), pieces[at] + random.choice(pieces), pieces[at] * 300]
        pieces[at] = random.choice(ways)
        return "".join(pieces).encode(errors="replace")

    def _change(self, tree):
        random = self._random
        holder, key = random.choice(list(_places(tree)))
        old = holder[key]
        other_key, other = self._odd(self._pairs)
        way = random.randrange(10)
        if isinstance(old, str) and old.startswith('{"') and way:  # JSON within JSON
            holder[key] = json.dumps(self._change(json.loads(old)))
        elif way == 0:
            del holder[key]
        elif way <= 2 and isinstance(holder, dict):
            holder[self._odd(self._words) if way == 1 else other_key] = random.choice([other, self._odd()])
        elif way == 3:
            search = random.choice(["grid", "grid_search", "choice", "uniform", "loguniform"])
            holder[key] = random.choice([[old], [old, other], {search: [old, self._odd()]}, {search: old}, str(old)])
        elif way == 4:
            holder[key] = self._odd([value for name, value in self._pairs if name == key] or [other])
        elif way <= 6 and isinstance(old, str):
            holder[key] = random.choice([self._odd(TEXTS), self._odd(self._words), self._text(old.encode()).decode()])
        else:
            holder[key] = self._odd(NUMBERS if way <= 6 and type(old) in (int, float) else ODD)
        return tree

    def _document(self, content):
        tree = self._change(_tree_of(content))
        return (json.dumps(tree) if content.startswith(b"{") else yaml_text.dump(tree)).encode()

    def _array(self, array):
        random = self._random
        array = np.array(array)
        way = random.randrange(6)
        with np.errstate(all="ignore"):
            if way == 0:
                return array.astype(random.choice(_DTYPES))
            if way == 1:
                return np.array(random.choice([array[None], array.ravel(), array.T, array.flat[0]]), order="C")
            if way == 2:
                shape = list(array.shape)
                shape[random.randrange(array.ndim)] = random.choice([0, 1, 2, 5])
                return np.resize(array, shape)
            where = slice(None) if way == 3 else random.randrange(array.size)
            array.flat[where] = np.array(float(self._odd(NUMBERS))).astype(array.dtype)
        return array

    def _tensors(self, content):
        random = self._random
        arrays = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__")
        name = random.choice(sorted(arrays)) if arrays else None
        if metadata and (not name or random.random() < 0.4):
            self._change(metadata)
        elif random.random() < 0.2:
            arrays[random.choice([f"{name}x", random.choice(sorted(arrays))])] = arrays.pop(name)
        elif name.startswith("state/"):  # files of their own
            arrays[name] = np.frombuffer(self._tensors(arrays[name].tobytes()), np.uint8)
        else:
            arrays[name] = self._array(arrays[name])
        return safetensors.numpy.save(arrays, metadata)

    def _column(self, column):
        import pyarrow as pa

        random = self._random
        cells = column.to_pylist()
        numbers = [pa.bool_(), pa.int8(), pa.uint64(), pa.float16(), pa.float64(), pa.decimal128(30, 2)]
        others = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(1), pa.timestamp("s")]
        kind = random.choice([*numbers, *others, pa.duration("s"), pa.date32()])
        way = random.randrange(9)
        if way == 0:
            return column.cast(random.choice([kind, kind, pa.list_(kind), pa.large_list(kind)]), safe=False)
        if way == 1:
            return random.choice(
                [column.dictionary_encode, lambda: pa.nulls(len(cells), random.choice([kind, pa.null()]))]
            )()
        if way == 2:
            wrap = random.choice([str, lambda cell: [cell], lambda cell: {"a": cell}, lambda cell: str(cell).encode()])
            return pa.array(list(map(wrap, cells)))
        if way == 3:
            return pa.array([self._odd()] * len(cells))
        if way == 4:
            return pa.array([[("a", cell)] for cell in cells], pa.map_(pa.string(), column.type))
        if "map<" in str(column.type):  # Arrow aborts if it is asked to build one with gaps
            return column
        holder, key = random.choice(list(_places(cells)))
        holder[key] = self._odd([None, None, [], *NUMBERS] if way < 8 else ODD)
        with suppress(Exception):
            return pa.array(cells, column.type)
        return pa.array(cells)

    def _table(self, content):
        import pyarrow as pa
        import pyarrow.parquet as pq

        random = self._random
        is_parquet = content.startswith(b"PAR1")
        out = io.BytesIO()
        table = pq.ParquetFile(io.BytesIO(content)).read() if is_parquet else pa.ipc.open_file(content).read_all()
        table.validate(full=True)
        at = random.randrange(table.num_columns)
        way = random.randrange(10)
        name = random.choice([*table.column_names, self._odd(self._words)])
        if way <= 1 and table.schema.metadata:
            metadata = {key.decode(): value.decode() for key, value in table.schema.metadata.items()}
            table = table.replace_schema_metadata(self._change(metadata))
        elif way == 2:
            table = random.choice([table.remove_column(at), table.append_column(name, table[at])])
        elif way == 3:
            table = table.take(pa.array(random.choices(range(len(table)), k=random.choice([0, 1, 2, 9])), pa.int64()))
        else:
            table = table.set_column(at, table.column_names[at], self._column(table[at]))
        if is_parquet:
            pq.write_table(table, out, row_group_size=random.choice([2, 100]), compression="none")
        else:
            with pa.ipc.new_file(out, table.schema) as writer:
                writer.write_table(table, random.choice([2, 100]))
        return out.getvalue()

    def _hdf5(self, content):
        import h5py

        random = self._random
        names = []
        with h5py.File(out := io.BytesIO(content), "r+") as file:
            file.visit(names.append)
            name = random.choice(names)
            way = random.randrange(8)
            old = file[name][()] if isinstance(file[name], h5py.Dataset) else np.zeros(2)
            del file[name]
            if way == 0:
                file[name] = random.choice([h5py.SoftLink(f"/{name}"), h5py.SoftLink("/"), h5py.Empty("f"), "text"])
            elif way == 1:
                kind = random.choice(
                    ["S2", "c8", "f4,f4", "V3", h5py.string_dtype(), h5py.vlen_dtype("f4"), h5py.ref_dtype]
                )
                file.create_dataset(name, old.shape, kind)
            elif way == 2:  # it takes no room until it is read
                shape = [*old.shape, 1][: random.choice([old.ndim, old.ndim + 1])]
                shape[random.randrange(len(shape))] = 2**33
                file.create_dataset(name, shape, old.dtype, chunks=True)
            elif way > 3:
                file[name] = self._array(old)
        return out.getvalue()
