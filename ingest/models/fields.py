"""A field for case-insensitive names, and a lookup for long lists of values."""

import re
from typing import TYPE_CHECKING, Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.sql.compiler import SQLCompiler

if TYPE_CHECKING:
    _Text = models.CharField[str, str]
else:
    _Text = models.CharField


class NameField(_Text):
    """A name that keeps its case, which every query and uniqueness check ignores."""


@NameField.register_lookup
class SameName(models.Lookup[Any]):
    lookup_name = "exact"

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, tuple[Any, ...]]:
        column, parameters = self.process_lhs(compiler, connection)
        # SQLite knows the cases of ASCII only, but its REGEXP is Python's.
        if connection.vendor == "sqlite" and isinstance(self.rhs, str) and not self.rhs.isascii():
            return f"{column} REGEXP %s", (*parameters, rf"(?i)\A{re.escape(self.rhs)}\Z")
        name, values = self.process_rhs(compiler, connection)
        return f"LOWER({column}) = LOWER({name})", (*parameters, *values)


@models.Field.register_lookup
@models.ForeignObject.register_lookup
class Among(models.Lookup[Any]):
    """`in` for many ids or texts. They go as one parameter, so their number has no limit and costs little."""

    lookup_name = "among"
    prepare_rhs = False

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, tuple[Any, ...]]:
        if not (values := list(self.rhs)):
            raise EmptyResultSet
        column, parameters = self.process_lhs(compiler, connection)
        test = "IN (SELECT value FROM json_each(%s))"
        if connection.vendor == "postgresql":
            kind = "bigint" if isinstance(values[0], int) else "text"
            test = f"= ANY (ARRAY(SELECT json_array_elements_text(%s)::{kind}))"
        return f"{column} {test}", (*parameters, msgspec.json.encode(values).decode())
