"""Queries over the runs that a filter selects."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa

from lusser import redaction
from lusser.rules.signals import SIGNALS
from lusser_collector.analysis.conditions import FAILED as FAILED
from lusser_collector.analysis.conditions import FINISHED as FINISHED
from lusser_collector.analysis.conditions import OUTCOME_GROUPS, conditions_on_steps
from lusser_collector.analysis.filter import Filter, given
from lusser_collector.analysis.score_conditions import ScoreCondition
from lusser_collector.client import Connection
from lusser_collector.errors import BadInput
from lusser_collector.store.reading.lookups import OVERTURNED_AGENTS

Row = dict[str, Any]
Answers = dict[str, pa.Table]  # by query

JUDGED = f"verified and {FINISHED}"
UNREVIEWED = "verdict_source is distinct from 'person'"
# Released for good: another order would undo every audit that users have done.
AUDIT_ORDER = "md5('audit:' || run_id)"

_STRONG_SIGNALS = [name for name, signal in SIGNALS.items() if not signal.weak]
# What went wrong in a failed run. A run that was cut short lacks effects for that reason alone.
PATTERN = f"""case
    when finding = 'tool_error' then concat_ws(':', finding, finding_tool)
    when outcome in ('stopped', 'abandoned') then outcome
    when outcome = 'failed' and not verified then 'exception'
    when finding is not null then concat_ws(':', finding, finding_tool, finding_argument)
    else coalesce(list_filter(signals, lambda name: name in {_STRONG_SIGNALS})[1], 'unexplained')
end"""

_OWN_REPORT = "source = 'program' and judged_by is not distinct from 'application'"

LABELS = ("agent", "version", "task", "model", "conversation", "principal", "environment")

_FEW_RUNS = 10_000  # whose ids fit in a query's parameters
_SEARCH = """(
    contains(lower(concat_ws(
        ' ', run_id, agent, version, task, conversation, input, output, reason
    )), $search)
    or len(list_filter(trace_ids, lambda id: starts_with(id, $search))) > 0
    or list_has_any($search_ids, [principal, conversation, run_id])
    or run_id in (from runs_that_hold($search))
)"""
_CONDITIONS = {
    **{name: f"{name} = ${name}" for name in ("agent", "version", "task", "environment")},
    "since": "started_at >= $since",
    "until": "started_at < $until",
    "flag": "list_contains(flags, $flag)",
    "signal": "list_contains(signals, $signal)",
    "flagged": "flagged",
    "unreviewed": UNREVIEWED,
    "false_success": "false_success",
    "verified": "verified",
}


class Selection:
    """Runs SQL in which `runs`, `steps` and `model_calls` hold only the selected runs' rows."""

    def __init__(
        self, connection: Connection, filter: Filter | None = None, answers: Answers | None = None
    ) -> None:
        if not isinstance(filter, Filter | None):
            raise BadInput(f'{filter!r:.40} is not a filter. Pass one like Filter(version="v2").')
        self.connection = connection
        self.filter = filter or Filter()
        self._params = given(self.filter)
        if self.filter.search:
            self._params["search"] = self.filter.search.lower()
            self._params["search_ids"] = stored_ids(self.filter.search)
        self._answers = {} if answers is None else answers
        self._condition = " and ".join(self._conditions())

    def table(self, sql: str, **params: Any) -> pa.Table:
        for name in ("limit", "offset"):
            if not 0 <= (params.get(name) or 0) < 2**62:
                raise BadInput(f"The {name} is out of range. Give a number of rows, 0 or more.")
        sql = self._narrowed(sql.strip())
        values = self._params | params
        used = {name: values[name] for name in re.findall(r"\$([a-z]\w*)", sql)}
        key = repr((sql, used))  # the parts of a report ask some of the same questions
        # An empty answer is asked for again, since a later query may show that its run has arrived.
        if not self._answers.get(key):
            self._answers[key] = _with_plain_sums(self.connection.query(sql, used or None))
        return self._answers[key]

    def rows(self, sql: str, **params: Any) -> list[Row]:
        rows: list[Row] = self.table(sql, **params).to_pylist()
        return rows

    def row(self, sql: str, **params: Any) -> Row:
        return self.rows(sql, **params)[0]

    def label(self, name: str) -> str:
        """The SQL for one of a run's labels: a column, or else an attribute."""
        if name == "environment":  # in release 0.1, this named the application's own attribute
            return "coalesce(attributes ->> 'environment', environment)"
        if name in LABELS:
            return name
        key = name.removeprefix("attributes.")
        return f"(attributes ->> {self._bind('/' + key.replace('~', '~0').replace('/', '~1'))})"

    @cached_property
    def unjudged(self) -> str:
        """The SQL for a run that ended normally, and whose success nobody has checked.

        A run's own report counts as a check, unless verdicts have overturned its agent's reports.
        """
        everything = Selection(self.connection, None, self._answers)
        unchecked = "not verified"
        if agents := everything.table(OVERTURNED_AGENTS)["agent"].to_pylist():
            unchecked += f"""
                or verdict_source = 'program'
                and list_contains({self._bind(agents)}, coalesce(agent, ''))
                and run_id not in (select run_id from verdicts where not ({_OWN_REPORT}))"""
        return f"(outcome = 'completed' and ({unchecked}))"

    @property
    def judged(self) -> str:
        """The SQL for a finished run with a verdict that can be believed."""
        return f"({JUDGED} and not {self.unjudged})"

    @property
    def lost(self) -> str:
        """The SQL for a run that failed, or that is unjudged and likely failed."""
        return f"({FAILED} or risk >= 0.5 and {self.unjudged})"

    def _bind(self, value: Any) -> str:
        name = f"value_{len(self._params)}"
        self._params[name] = value
        return f"${name}"

    def _conditions(self) -> Iterator[str]:
        names = given(self.filter)
        yield from (sql for name, sql in _CONDITIONS.items() if name in names)
        if self.filter.search:
            yield self._searched()
        for name, column in (("user", "principal"), ("conversation", "conversation")):
            if name in names:
                yield f"list_contains({self._bind(stored_ids(names[name]))}, {column})"
        if self.filter.audit or self.filter.risky:
            yield self.unjudged
        if self.filter.score is not None:
            yield ScoreCondition.read(self.filter.score).sql(self._bind)
        if self.filter.pattern is not None:
            yield f"{self.lost} and {PATTERN} = $pattern"
        if (outcome := self.filter.outcome) is not None:
            yield OUTCOME_GROUPS.get(outcome, "outcome = $outcome")
        yield from conditions_on_steps(names)
        for name, value in self.filter.where.items():
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            if value in (None, ""):
                yield f"coalesce({self.label(name)}, '') = ''"
            else:
                yield f"{self.label(name)} = {self._bind(text)}"

    def _searched(self) -> str:
        """A search reads every text, so its runs are found once and then named by id."""
        everything = Selection(self.connection, None, self._answers)
        sql = f"select run_id from runs where {_SEARCH} limit {_FEW_RUNS + 1}"
        found = everything.table(sql, **self._params)["run_id"]
        if len(found) > _FEW_RUNS or found.nbytes > _FEW_RUNS * 100:
            return _SEARCH
        return f"run_id in (select unnest({self._bind(found.to_pylist())}::varchar[]))"

    def _narrowed(self, sql: str) -> str:
        if not self._condition:
            return sql
        narrow = f"""
            with runs as not materialized (from runs where {self._condition}),
            steps as not materialized (from steps semi join runs using (run_id)),
            model_calls as not materialized (from model_calls semi join runs using (run_id))"""
        return f"{narrow},{sql[4:]}" if sql.startswith("with") else f"{narrow}\n{sql}"


def stored_ids(name: str) -> list[str]:
    """What an id may be stored as. One that holds an e-mail address is stored as a hash."""
    typed = dict.fromkeys([name, name.strip().lower(), name.strip()] if "@" in name else [name])
    return [*dict.fromkeys([*typed, *map(redaction.current().identifier, typed)])]


def _with_plain_sums(table: pa.Table) -> pa.Table:
    """DuckDB sums integers into 128 bits, which Arrow hands over as decimals."""
    fields = [
        each.with_type(pa.int64()) if pa.types.is_decimal(each.type) else each
        for each in table.schema
    ]
    return table if fields == list(table.schema) else table.cast(pa.schema(fields))
