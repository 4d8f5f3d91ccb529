"""Spelling a correlated subquery so that MySQL reads it in the order of its index."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql.base import MySQLCompiler
from sqlalchemy.sql import operators


class SubqueryOrderCompiler(MySQLCompiler):
    """MySQL does not see that a column which equals one of the outer row's has only one value.

    For `WHERE a = outer.a ORDER BY b LIMIT 1` it reads and sorts every match, in spite of an index
    on `(a, b)`. `ORDER BY a, b` means the same, and takes one probe.
    """

    def order_by_clause(self, select: Any, **options: Any) -> Any:
        if isinstance(select, sa.Select):
            order = select._order_by_clauses
            fixed = [
                column
                for column in _fixed_by_outer_row(select, self.stack[-1]["asfrom_froms"])
                if not any(column.compare(term) for term in order)
            ]
            if getattr(order[0], "modifier", None) is operators.desc_op:
                fixed = [column.desc() for column in fixed]
            select = select.order_by(None).order_by(*fixed, *order)
        return super().order_by_clause(select, **options)  # type: ignore[no-untyped-call]


def _fixed_by_outer_row(
    select: sa.Select[Any], own: Collection[sa.FromClause]
) -> Iterator[sa.ColumnElement[Any]]:
    for condition in select._where_criteria:
        if isinstance(condition, sa.BinaryExpression) and condition.operator is operators.eq:
            inner, outer = condition.left, condition.right
            are_columns = isinstance(inner, sa.ColumnClause) and isinstance(outer, sa.ColumnClause)
            if are_columns and inner.table in own and outer.table not in own:
                yield inner
