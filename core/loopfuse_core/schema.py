"""Between the policy file's tables and its Structs, with errors that say what to write instead."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct, inspect

KeyPath = tuple[str, ...]


class PolicyError(ValueError):
    """A policy that cannot be used. The message names the key."""


def parse[S: Struct](data: Any, kind: type[S], path: KeyPath = ()) -> S:
    return msgspec.convert(_checked(data, inspect.type_info(kind), path), kind)


def unparse(table: Struct) -> dict[str, Any]:
    """The reverse of `parse`, without the values that are defaults."""
    values = ((field, getattr(table, field.name)) for field in msgspec.structs.fields(table))
    return {
        field.name: _plain(value)
        for field, value in values
        if value != field.default and value != {}
    }


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        merged[key] = merge(base.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged


def _plain(value: Any) -> Any:
    if isinstance(value, Struct):
        return unparse(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(value)
    return False if value is None else value  # TOML has no null.


def _checked(value: Any, kind: inspect.Type, path: KeyPath) -> Any:
    match kind, value:
        case inspect.UnionType(), False | None:
            return None
        case inspect.UnionType(), _:
            return _checked(value, kind.types[0], path)
        case inspect.StructType(), Mapping():
            return _checked_table(value, kind, path)
        case inspect.DictType(), Mapping():
            return {k: _checked(v, kind.value_type, (*path, str(k))) for k, v in value.items()}
        case inspect.VarTupleType(), list() | tuple():
            return [_checked(item, kind.item_type, path) for item in value]
    if _fits(value, kind):
        return value
    hint = _nearest(value, kind.values) if isinstance(kind, inspect.LiteralType) else ""
    raise PolicyError(f"{_dotted(path)} must be {_wanted(kind)}, not {value!r:.60}.{hint}")


def _checked_table(table: Mapping[str, Any], kind: inspect.StructType, path: KeyPath) -> Any:
    fields = {field.name: field for field in kind.fields}
    for key in table:
        if key not in fields:
            keys = list(_keys(kind))
            hint = _nearest(key, keys) or f" The keys here are {', '.join(fields)}."
            raise PolicyError(f"{_dotted((*path, key))} is not a setting.{hint}")
    for field in kind.fields:
        if field.required and field.name not in table:
            raise PolicyError(f"{_dotted((*path, field.name))} is missing.")
    return {key: _checked(value, fields[key].type, (*path, key)) for key, value in table.items()}


def _fits(value: Any, kind: inspect.Type) -> bool:
    match kind:
        case inspect.IntType() | inspect.FloatType():
            types = (int,) if isinstance(kind, inspect.IntType) else (int, float)
            return (
                type(value) in types
                and (value > kind.gt if kind.ge is None else value >= kind.ge)
                and value <= kind.le
            )
        case inspect.LiteralType():
            return value in kind.values
        case inspect.BoolType():
            return isinstance(value, bool)
        case inspect.StrType():
            return isinstance(value, str)
    return isinstance(kind, inspect.AnyType)


def _wanted(kind: inspect.Type) -> str:
    match kind:
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            least = f"above {kind.gt}" if kind.ge is None else f"of at least {kind.ge}"
            return f"{number} {least} (and at most {kind.le:,.0f})"
        case inspect.LiteralType():
            return " or ".join(f'"{value}"' for value in kind.values)
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "a name in quotes"
        case inspect.VarTupleType():
            return "a list"
    return "a table"


def _keys(kind: inspect.StructType) -> Iterable[str]:
    """This table's keys and those of the tables in it, for a key that lacks its heading."""
    for field in kind.fields:
        yield field.name
        if isinstance(field.type, inspect.StructType):
            yield from (f"{field.name}.{inner.name}" for inner in field.type.fields)


def _nearest(wrong: object, valid: Iterable[Any]) -> str:
    by_last_part = {str(name).rpartition(".")[2]: name for name in reversed(list(valid))}
    close = difflib.get_close_matches(str(wrong).lower()[:60], by_last_part, n=1, cutoff=0.5)
    return f" Did you mean {by_last_part[close[0]]}?" if close else ""


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path)) or "the policy"
