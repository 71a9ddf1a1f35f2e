"""Strings that are not valid Unicode. Logs have them and Go sends them unchecked, but protobuf refuses them."""

import re
from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

# Escaped backslashes and whole pairs are matched too, so that no part of them is taken for a lone surrogate.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|\\ud[89a-f][\da-f]{2}", re.I)


def valid_json_text(body: bytes) -> str:
    """Bytes that are not UTF-8, and escapes of half a surrogate pair, become U+FFFD."""
    text = body.decode("utf-8-sig", "replace")
    return _ESCAPE.sub(lambda found: found[1] or "\ufffd", text) if "\\ud" in text or "\\uD" in text else text


@cache
def class_with_raw_strings(original: Descriptor) -> type[Message]:
    """The same message with bytes in place of strings. The two are alike on the wire, but bytes are not checked."""
    pool = DescriptorPool()
    _add_with_raw_strings(pool, original.file)
    return GetMessageClass(pool.FindMessageTypeByName(original.full_name))


def repair_strings(raw: Message, original: Descriptor) -> None:
    """Put U+FFFD for what is not UTF-8, in each field that the original message has as a string."""
    for field, value in raw.ListFields():
        meant = original.fields_by_number[field.number]
        if meant.message_type:
            for member in [value] if isinstance(value, Message) else value:
                repair_strings(member, meant.message_type)
        elif meant.type == FieldDescriptor.TYPE_STRING:
            if not isinstance(value, bytes):
                value[:] = list(map(_as_utf8, value))
            elif not value.isascii():
                setattr(raw, field.name, _as_utf8(value))


def _as_utf8(data: bytes) -> bytes:
    return data.decode(errors="replace").encode()


def _add_with_raw_strings(pool: DescriptorPool, file: FileDescriptor) -> None:
    for imported in file.dependencies:
        _add_with_raw_strings(pool, imported)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(copy.message_type)
    while messages:
        messages += (message := messages.pop()).nested_type
        for field in message.field:
            if field.type == FieldDescriptorProto.TYPE_STRING:
                field.type = FieldDescriptorProto.TYPE_BYTES
    pool.Add(copy)
