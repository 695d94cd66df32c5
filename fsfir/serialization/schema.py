"""Record schemas, and the validation of a stored value against its field's type.

A `FieldType` is one of:

- a key of `_SCALAR_VALIDATORS`, or the name or `family` of a schema;
- ``"floats[n,m]"``, ``"wholes[n]"`` or ``"reals[_]"``: an array. A letter stands for one length
  throughout a record, a digit for itself, and ``_`` for any length;
- ``[type]``, a sequence; ``{type: type}``, a mapping; a set, an enumeration of strings;
- a tuple of types, their union. None is JSON's null.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fsfir.serialization.archive import Json

FieldType: TypeAlias = (
    "str | list[FieldType] | dict[str, FieldType] | set[str] | tuple[FieldType, ...] | None"
)

_TAGS = {"array", "keys", "number", "objects", "record", "tuple"}
_SCALAR_VALIDATORS: dict[str, Callable[[Json], bool]] = {
    "any": lambda node: True,
    "flag": lambda node: type(node) is bool,
    "text": lambda node: type(node) is str,
    "count": lambda node: type(node) is int and 0 <= node < 2**63,
    "number": lambda node: type(node) in (int, float) or get_tag(node) == "number",
}
_DTYPE_KINDS = {"floats": "f", "wholes": "iu", "reals": "fiu"}


@dataclass(frozen=True)
class RecordSchema:
    """The mapping between one kind of stored record and a Python class.

    Attributes
    ----------
    name : str
        The record's ``kind`` in the file. It never changes.
    python_type : type or tuple of types
        The exact classes that are stored this way.
    fields : mapping
        The type of each field. A key is ``"name"``, or ``"stored_name:attribute"``.
    family : str
        A name that field types can use for several schemas.
    build : callable, optional
        Constructs the object from its attributes, passed as keywords. By default, the class.
    derive : callable
        Returns the attributes that are computed for storage, not read from the object.
    is_consistent : callable
        Checks the constructed object's invariants across nested records.
    added : mapping
        For each format version, the stored fields that it added, with the values that they
        take in older files.
    """

    name: str
    python_type: type | tuple[type, ...]
    fields: Mapping[str, FieldType]
    family: str = ""
    build: Callable[..., object] | None = None
    derive: Callable[[Any], Mapping[str, object]] = lambda _: {}
    is_consistent: Callable[[Any], object] = lambda _: True
    added: Mapping[int, Mapping[str, Json]] = field(default_factory=dict)

    def migrate_fields(self, fields: Json, version: int) -> Json:
        """Return the stored `fields` of format `version` as those of the newest format."""
        for later_version, defaults in self.added.items():
            if later_version > version:
                fields = fields | dict(defaults)
        return fields

    @property
    def python_types(self) -> tuple[type, ...]:
        return self.python_type if isinstance(self.python_type, tuple) else (self.python_type,)

    def __iter__(self) -> Iterator[tuple[str, str, FieldType]]:
        """Yield each field's stored name, attribute and type."""
        for key, field_type in self.fields.items():
            stored_name, _, attribute = key.partition(":")
            yield stored_name, attribute or stored_name, field_type


class FieldValidator:
    """Validates the fields of one record, which may refer to records of `earlier_schemas`."""

    def __init__(self, earlier_schemas: Sequence[RecordSchema]) -> None:
        self._earlier_schemas = earlier_schemas
        self._axis_lengths: dict[str, int] = {}  # by letter, bound at first use

    def is_valid(self, node: Json, field_type: FieldType) -> bool:
        tag = get_tag(node)
        match field_type:
            case None:
                return node is None
            case tuple():
                return any(self.is_valid(node, alternative) for alternative in field_type)
            case set():
                return type(node) is str and node in field_type
            case list():
                return self._is_valid_list(node["tuple"] if tag == "tuple" else node, field_type[0])
            case dict():
                ((key_type, value_type),) = field_type.items()
                return (
                    tag == "keys"
                    and self._is_valid_list(node["keys"], key_type)
                    and self._is_valid_list(node["values"], value_type)
                )
        if field_type in _SCALAR_VALIDATORS:
            return _SCALAR_VALIDATORS[field_type](node)
        if "[" in field_type:
            return tag == "array" and self._is_valid_array(node, field_type)
        if tag != "record" or node["record"] not in range(len(self._earlier_schemas)):
            return False
        schema = self._earlier_schemas[node["record"]]
        return field_type in (schema.name, schema.family)

    def _is_valid_list(self, nodes: Json, item_type: FieldType) -> bool:
        return type(nodes) is list and all(self.is_valid(node, item_type) for node in nodes)

    def _is_valid_array(self, node: Json, field_type: str) -> bool:
        element_type, _, axis_list = field_type.removesuffix("]").partition("[")
        axes = axis_list.split(",")
        return (
            node["dtype"][1] in _DTYPE_KINDS[element_type]
            and len(node["shape"]) == len(axes)
            and all(map(self._is_valid_length, axes, node["shape"]))
        )

    def _is_valid_length(self, axis: str, length: int) -> bool:
        if axis.isdigit():
            return length == int(axis)
        return axis == "_" or length == self._axis_lengths.setdefault(axis, length)


def get_tag(node: Json) -> str | None:
    """Return the key that identifies what a JSON object encodes, or None for any other value."""
    if type(node) is not dict:
        return None
    tags = node.keys() & _TAGS
    if len(tags) != 1:
        raise ValueError(f"a JSON object does not have exactly one of the keys {sorted(_TAGS)}")
    return tags.pop()
