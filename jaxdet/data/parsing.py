"""Text, JSON, XML and YAML files, within the limits. Messages leave the file's name to the caller."""

import codecs
import functools
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args
from xml.etree.ElementTree import Element, ParseError

import defusedxml
import defusedxml.ElementTree
import msgspec
import yaml

from jaxdet.data import limits
from jaxdet.data.problems import naming
from jaxdet.errors import UserError

_START_BYTES = 10_000
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_STRING_OR_NON_FINITE = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")|(NaN|-?Infinity)')
_LONG_NUMBER_LIST = re.compile(rb"\[[-+\d.eE,\s]{24,}+\]")


def read_text(path: Path, limit: int | None = None) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        text = _read_bytes(path, limit or limits.MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
    if "\0" in text:
        raise UserError("has null bytes, as UTF-16 does; save it as UTF-8")
    return text


def read_start(path: Path) -> bytes:
    """Returns a file's first bytes for format detection, without a byte-order mark or UTF-16's null bytes."""
    try:
        with path.open("rb") as file:
            return file.read(_START_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    except OSError:  # reading the whole file reports it
        return b""


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path, schema: Any, *, check_keys: bool = True) -> Any:
    """A JSON file as the type `schema`. Numbers may be written as strings, or as Python's NaN and Infinity.

    With `check_keys`, a repeated key is an error, and so is a field of `schema` in another letter case.
    """
    text = _read_bytes(path, limits.MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"NaN" in text or b"Infinity" in text:
        text = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b'"%s"' % match[2], text)
    content = decode_json(text, schema)
    if check_keys:
        _check_json_keys(text, schema)
    return content


def _check_json_keys(text: bytes, schema: Any) -> None:
    """msgspec keeps a repeated key's last value and skips unknown keys. This pass keeps only the key lists."""
    key_lists: set[tuple[str, ...]] = set()
    without_polygons = _LONG_NUMBER_LIST.sub(b"0", text).decode(errors="replace")
    json.loads(without_polygons, object_pairs_hook=lambda pairs: key_lists.add(next(zip(*pairs, strict=True), ())))
    for keys in sorted(key_lists):
        check_unique_keys(keys)
        for fields in _get_struct_fields(schema):
            if len(fields.intersection(keys)) > 1:
                missing = {name.lower(): name for name in fields.difference(keys)}
                if key := next((key for key in keys if key.lower() in missing), None):
                    raise UserError(f'has the key "{key}", which the format spells "{missing[key.lower()]}"')


@functools.cache
def _get_struct_fields(schema: Any) -> list[frozenset[str]]:
    """Returns the keys of each struct in `schema`, which may nest them in lists and unions."""
    if isinstance(schema, type) and issubclass(schema, msgspec.Struct):
        fields = msgspec.structs.fields(schema)
        nested = [keys for field in fields for keys in _get_struct_fields(field.type)]
        return [frozenset(field.encode_name for field in fields), *nested]
    return [keys for argument in get_args(schema) for keys in _get_struct_fields(argument)]


def check_unique_keys(keys: Iterable[object]) -> None:
    """Raises `UserError` for a key that appears more than once."""
    seen = set()
    for key in keys:
        if key in seen:
            raise UserError(f"repeats the key {key!r}, so one of its values would be lost; keep one")
        seen.add(key)


def decode_json(text: bytes | msgspec.Raw, schema: Any) -> Any:
    """JSON text as the type `schema`."""
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except UnicodeDecodeError:
        raise UserError("not UTF-8; save it as UTF-8") from None
    except msgspec.ValidationError as error:
        raise UserError(str(error)) from None
    except (msgspec.DecodeError, RecursionError) as error:
        at = re.search(r"byte (\d+)", str(error))
        near = f" near {bytes(memoryview(text)[max(0, int(at[1]) - 30) : int(at[1]) + 20])!r}" if at else ""
        raise UserError(f"not valid JSON in UTF-8{near}: {error}") from None


def read_xml(path: Path) -> Element:
    """An XML file's root, with lower-case tags and attributes. Entities are refused: they can expand without bound."""
    content = _read_bytes(path, limits.MAX_TEXT_BYTES)
    try:
        declared = _XML_ENCODING.match(content)  # expat itself has no multi-byte encodings
        root = defusedxml.ElementTree.fromstring(content.decode(declared[1].decode()) if declared else content)
    except defusedxml.DefusedXmlException:
        raise UserError("declares XML entities, which jaxdet does not expand; remove its DOCTYPE") from None
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"not valid XML in UTF-8 or the encoding that it declares: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        if element.attrib:
            element.attrib = {name.lower(): value for name, value in element.attrib.items()}
    return root


class _UniqueKeyLoader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        with naming(f"the mapping from line {node.start_mark.line + 1}"):
            check_unique_keys(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """A YAML file with every scalar as text, so that `010` and `no` stay as written. Aliases are not expanded."""
    text = read_text(path, limits.MAX_YAML_BYTES)
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"not valid YAML: {' '.join(str(error).split())}") from None


def number(text: str | None, what: str) -> float:
    """A finite number. `what` names it in the message."""
    if text is None:
        raise UserError(f"{what} is missing")
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{what} is {text.strip()[:40]!r}, not a number such as 12 or 0.5")


def flag(text: str | None, what: str) -> bool:
    """A yes or no, as labelling tools spell them."""
    word = (text or "").strip().lower()
    if word in ("", "false", "no", "unspecified"):
        return False
    return word in ("true", "yes") or number(word, what) != 0


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        limits.check_bytes(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}") from None
