"""Lookups that every field has."""

from typing import Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.sql.compiler import SQLCompiler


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
