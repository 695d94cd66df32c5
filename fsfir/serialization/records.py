"""Conversion between an object graph and a list of JSON records.

A record refers only to earlier records, so a file has no cycles. Shared objects and equal arrays
are stored once.
"""

import math
from collections.abc import Iterable
from hashlib import sha256

import numpy as np

from fsfir.serialization.archive import ARRAY_DTYPE_KINDS, Archive, Json, encode_archive
from fsfir.serialization.schema import FieldValidator, RecordSchema, get_tag
from fsfir.utils.arrays import Array

# A constructor may copy the arrays that a record refers to, directly or through another record.
# Counted once per reference, they may total this multiple of the file size. In practice it is 2.
MAX_REFERENCED_TO_FILE_RATIO = 100


class UnstorableError(TypeError):
    """No schema describes the value. `field_path` lists the fields from the root to it."""

    def __init__(self, value: object) -> None:
        super().__init__(getattr(value, "__name__", type(value).__name__))
        self.field_path: list[str] = []


def serialize_object(root: object, schemas: Iterable[RecordSchema]) -> bytes:
    """Return the bytes of a model file whose last record is `root`."""
    encoder = _RecordEncoder(schemas)
    encoder.encode_value(root)
    return encode_archive(encoder.records, encoder.arrays)


def deserialize_object(archive: Archive, schemas: Iterable[RecordSchema]) -> object:
    """Return the last record's object. Each record is validated before it is constructed."""
    decoder = _RecordDecoder(archive, schemas)
    for record in archive.records:
        decoder.decode_record(record)
    return decoder.objects[-1]


class _RecordEncoder:
    def __init__(self, schemas: Iterable[RecordSchema]) -> None:
        # Keyed by exact class: a subclass has behavior that the record would lose.
        self._schemas = {cls: schema for schema in schemas for cls in schema.python_types}
        self.records: list[Json] = []
        self.arrays: dict[str, Array] = {}
        self._array_names: dict[tuple[object, ...], str] = {}
        # id(object) -> (record index, object). The reference prevents reuse of the id.
        self._memo: dict[int, tuple[int, object]] = {}

    def encode_value(self, value: object) -> Json:
        if isinstance(value, np.generic) and value.dtype.kind not in "Mm":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"number": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list | range):
            return self._encode_items(value)
        if isinstance(value, tuple):
            return {"tuple": self._encode_items(value)}
        if isinstance(value, dict):
            return {"keys": self._encode_items(value), "values": self._encode_items(value.values())}
        if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_DTYPE_KINDS:
            return self._encode_array(np.asarray(value))
        if isinstance(value, np.ndarray) and value.ndim == 1:
            return {"objects": self._encode_items(value.tolist())}
        if id(value) not in self._memo:
            self.records.append(self._encode_record(value))
            self._memo[id(value)] = len(self.records) - 1, value
        return {"record": self._memo[id(value)][0]}

    def _encode_items(self, items: Iterable[object]) -> list[Json]:
        return [self.encode_value(item) for item in items]

    def _encode_array(self, array: Array) -> Json:
        digest = sha256(array.tobytes()).digest()
        key = array.dtype.str, array.shape, np.isfortran(array), digest
        name = self._array_names.setdefault(key, f"arrays/{len(self._array_names)}.npy")
        self.arrays[name] = array
        return {"array": name, "dtype": array.dtype.str, "shape": array.shape}

    def _encode_record(self, instance: object) -> Json:
        schema = self._schemas.get(type(instance))
        if schema is None:
            raise UnstorableError(instance)
        derived = schema.derive(instance)
        fields = {}
        for stored_name, attribute, _ in schema:
            try:
                value = derived[attribute] if attribute in derived else getattr(instance, attribute)
                fields[stored_name] = self.encode_value(value)
            except UnstorableError as error:
                error.field_path.insert(0, stored_name)
                raise
        return {"kind": schema.name, "fields": fields}


class _RecordDecoder:
    def __init__(self, archive: Archive, schemas: Iterable[RecordSchema]) -> None:
        self._archive = archive
        self._schemas = {schema.name: schema for schema in schemas}
        self.objects: list[object] = []
        self._object_schemas: list[RecordSchema] = []
        self._array_cache: dict[tuple[object, ...], Array] = {}
        self._record_sizes: list[int] = []  # bytes of the arrays that each record names directly
        self._referenced_size = 0

    def decode_record(self, record: Json) -> None:
        """Validate `record`, and append its object to `objects`."""
        schema = self._schemas.get(record["kind"])
        if schema is None:
            raise ValueError(f"the record kind {record['kind']!r} is unknown")
        fields = schema.migrate_fields(record["fields"], self._archive.version)
        location = f"record {len(self.objects)} ({schema.name})"
        if mismatched := set(fields) ^ {stored_name for stored_name, _, _ in schema}:
            raise ValueError(f"{location} has the missing or unexpected field {min(mismatched)!r}")
        validator = FieldValidator(self._object_schemas)
        for stored_name, _, field_type in schema:
            if not validator.is_valid(fields[stored_name], field_type):
                raise ValueError(f"in {location}, {stored_name!r} has the wrong type or shape")
        self._record_sizes.append(0)
        attributes = {attribute: self._decode_value(fields[name]) for name, attribute, _ in schema}
        instance = (schema.build or schema.python_types[0])(**attributes)
        if not schema.is_consistent(instance):
            raise ValueError(f"the fields of {location} are inconsistent")
        self.objects.append(instance)
        self._object_schemas.append(schema)

    def _decode_value(self, node: Json) -> object:
        match get_tag(node):
            case "record":
                self._count_reference(self._record_sizes[node["record"]])
                return self.objects[node["record"]]
            case "number":
                return float(node["number"])
            case "tuple":
                return tuple(map(self._decode_value, node["tuple"]))
            case "objects":
                return np.fromiter(map(self._decode_value, node["objects"]), object)
            case "keys":
                keys = map(self._decode_value, node["keys"])
                values = map(self._decode_value, node["values"])
                return dict(zip(keys, values, strict=True))
            case "array":
                return self._decode_array(node["array"], node["dtype"], node["shape"])
        return list(map(self._decode_value, node)) if type(node) is list else node

    def _decode_array(self, name: str, dtype: str, shape: list[int]) -> Array:
        key = name, dtype, *shape
        if key not in self._array_cache:
            self._array_cache[key] = self._archive.read_array(name, dtype, shape)
        array = self._array_cache[key]
        self._record_sizes[-1] += array.nbytes
        self._count_reference(array.nbytes)
        return array

    def _count_reference(self, size: int) -> None:
        self._referenced_size += size
        if self._referenced_size > MAX_REFERENCED_TO_FILE_RATIO * self._archive.file_size:
            raise ValueError(
                f"its {self._archive.file_size:,} bytes refer to more than "
                f"{self._referenced_size:,} bytes of arrays"
            )
