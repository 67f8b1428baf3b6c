"""Answers the queries by which a client of release 0.1 exports, known by their exact words.

That client reads the internal tables, and inserts their rows by position into tables of format 1.
So it must get format 1's columns, whole texts, and no verdict that has been withdrawn.
"""

import re

from lusser_collector.common.records import JSON_COLUMNS

_FORMAT_1 = {
    "spans": """batch trace_id span_id parent_span_id name kind start_ns end_ns status_code
        status_message attributes events links resource scope extras call_fingerprint
        result_fingerprint run_id start_known duration_known""",
    "verdicts": """batch subject run_id success source judged_by judged_at note""",
    "steps": """batch run_id step trace_id span_id started_at tool arguments result_preview
        latency_ms confidence low_confidence status failure error attempts flags confidence_source
        confidence_threshold invalid_arguments repairs same_call read_only replayed fallback
        approval_id""",
    "model_calls": """batch run_id trace_id span_id started_at model latency_ms input_tokens
        output_tokens cost_usd finish_reason error cached_input_tokens steps_before response_id
        is_lone""",
    "runs": """batch first_batch run_id trace_id trace_ids agent version task conversation principal
        attributes input output model started_at duration_ms last_span_at expires_at outcome reason
        reported_success verdict_source false_success total_steps total_latency_ms flagged_steps
        low_confidence_steps failed_steps total_model_calls input_tokens output_tokens cost_usd
        lowest_confidence first_failed_step first_failed_tool first_failure expected_tools flags""",
}
_PAGE = re.compile(
    rf"select \* from store\.({'|'.join(_FORMAT_1)})(?= where batch > \d+ and batch <= )"
)
_VERDICTS = re.compile(r'(?:(?<="note" from )|(?<=note, run_id from ))whole\.verdicts(?= where )')
# Today a run's rows may have a later batch than this, so the last query must not stop there.
_LAST_BATCH = " and batch <= (select derived_through from store.progress)"


def translate(sql: str) -> str:
    """Any other query comes back as it is."""
    if _PAGE.search(sql):
        return _PAGE.sub(lambda found: _in_format_1(found[1]), sql).replace(_LAST_BATCH, "")
    return _VERDICTS.sub(_standing("whole.verdicts"), sql)


def _in_format_1(table: str) -> str:
    packed = JSON_COLUMNS if table == "spans" else ()
    names = _FORMAT_1[table].split()
    columns = ", ".join(f"whole_json({it}) as {it}" if it in packed else it for it in names)
    source = _standing("store.verdicts") if table == "verdicts" else f"store.{table}"
    return f"select {columns} from {source}"


def _standing(verdicts: str) -> str:
    return f"""(from {verdicts} qualify bool_and(success is not null) over (
        partition by run_id, source, judged_at, coalesce(judged_by, '')))"""
