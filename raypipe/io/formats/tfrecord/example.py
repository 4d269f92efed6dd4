"""The protocol buffer `tf.train.Example`, declared here so that TensorFlow is not needed.

Its map of features is declared as one message of two lists. That reads the same bytes, and gives
all the names at once, with each feature left as bytes until it is wanted.
"""

import functools
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from raypipe.support.extras import require

BYTES, FLOATS, INTEGERS = "bytes_list", "float_list", "int64_list"

_MOST_EMPTY_BYTES = 4  # of a feature whose list has no values

_DECLARATION = """
name: "raypipe/example.proto" syntax: "proto3"
message_type {
  name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Integers"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Integers" oneof_index: 0 }
}
message_type {
  name: "Entries"
  field { name: "keys" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "values" number: 2 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type { name: "Features" field { name: "feature" number: 1 type_name: "Entries" } }
message_type {
  name: "Example"
  field { name: "features" number: 1 type_name: "Features" }
  field { name: "feature_lists" number: 2 type: TYPE_BYTES }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type { name: "OneFeature" field { name: "feature" number: 1 type_name: "Entry" } }
message_type { name: "Wrapper" field { name: "features" number: 1 type: TYPE_BYTES } }
"""


class Messages(NamedTuple):
    Example: Any
    Feature: Any
    OneFeature: Any  # any number of these, end to end, are an example's features
    Wrapper: Any  # an example whose features are already bytes
    DecodeError: type[Exception]


@functools.cache
def messages() -> Messages:
    def module(name: str) -> Any:
        return require(f"google.protobuf.{name}", "tfrecord", "TFRecord")

    file = module("text_format").Parse(_DECLARATION, module("descriptor_pb2").FileDescriptorProto())
    classes = module("message_factory").GetMessages([file])
    return Messages(*(classes[n] for n in Messages._fields[:-1]), module("message").DecodeError)  # type: ignore[call-arg]


def features_of(records: list[bytes | Exception]) -> tuple[list[dict[str, bytes]], dict[int, Any]]:
    """Each record's features by name, and the errors of those that hold no example."""
    parse, not_parsed = messages().Example.FromString, messages().DecodeError
    examples, errors = [], {}
    for row, record in enumerate(records):
        try:
            if isinstance(record, Exception):
                raise record
            example = parse(record)
            if example.feature_lists:
                raise ValueError("the record is a SequenceExample, not a tf.train.Example")
            entries = example.features.feature
            features = dict(zip(entries.keys[:], entries.values[:], strict=True))
            if record and not features and not example.HasField("features"):
                raise not_parsed
        except not_parsed:
            features, errors[row] = {}, ValueError("the record is not a tf.train.Example")
        except ValueError as error:
            features, errors[row] = {}, error.with_traceback(None)
        examples.append(features)
    return examples, errors


def entries_of(name: str, field: str, rows: list[Any], is_list: bool) -> list[bytes]:
    """One feature of many examples, from a value or a list for each. A null has no feature."""
    message = messages().OneFeature()
    message.feature.key.append(name)
    held = getattr(message.feature.value, field)
    held.SetInParent()
    values, serialize, entries = held.value, message.SerializeToString, []
    for row in rows:
        if row is None:
            entries.append(b"")
            continue
        if is_list:
            values[:] = row
        elif values:
            values[0] = row
        else:
            values.append(row)
        entries.append(serialize())
    return entries


def examples_of(columns: Sequence[list[bytes]], count: int) -> list[bytes]:
    """Serialised examples, from what `entries_of` gave for each feature."""
    wrapper, examples = messages().Wrapper(), []
    for wrapper.features in map(b"".join, zip([b""] * count, *columns)):
        examples.append(wrapper.SerializeToString())
    return examples


class Values(NamedTuple):
    """What one feature holds in each of many examples."""

    fields: list[str | None]  # None where it is absent or of no kind
    lists: list[Sequence[Any] | None]  # None where it is absent
    damaged: list[int]


def values_of(features: Iterable[bytes | None]) -> Values:
    parse, not_parsed = messages().Feature.FromString, messages().DecodeError
    found = Values([], [], [])
    for row, data in enumerate(features):
        field, values = None, None
        if data is not None:
            try:
                feature = parse(data)
                field = feature.WhichOneof("kind")
                values = getattr(feature, field).value if field else ()
            except not_parsed:
                found.damaged.append(row)
        found.fields.append(field)
        found.lists.append(values)
    return found


def single_values(features: list[bytes | None]) -> tuple[str, Sequence[Any]] | None:
    """The kind and the values of a feature that has one value in every example, as most have.

    Messages that are put end to end parse as one, with their lists joined.
    """
    present = list(filter(None, features))
    if len(present) < max(len(features), 1) or min(map(len, present)) <= _MOST_EMPTY_BYTES:
        return None
    if len(set(map(itemgetter(0), present))) > 1:  # the first byte says which kind it is
        return None
    if len(values_of(present[:1]).lists[0] or ()) != 1:  # so that lists are not parsed twice
        return None
    (field,), (values,), _ = values_of([b"".join(present)])
    return (field, values[:]) if field and values and len(values) == len(present) else None
