-- What users query. A remark after a column, or above a view, becomes its comment in the database.

-- One row is a span, whole, as it arrived but redacted.
create or replace view spans as select
    trace_id,  -- The trace's id, in lower-case hex.
    span_id,  -- The span's id, in lower-case hex.
    parent_span_id,  -- The parent's id; null for a root.
    name,  -- The span's name.
    if(start_known, make_timestamptz(start_ns // 1000), null) as started_at,  -- When it began.
    if(duration_known, (end_ns - start_ns) / 1e6, null) as duration_ms,  -- How long it took.
    ['unspecified', 'internal', 'server', 'client', 'producer', 'consumer'][kind + 1] as kind,  -- OpenTelemetry's span kind.
    ['unset', 'ok', 'error'][status_code + 1] as status,  -- unset, ok or error.
    status_message,  -- What the span says of its error.
    whole_attributes(attributes) as attributes,  -- A JSON object: attributes->>'gen_ai.tool.name' gives a value.
    whole_json(events) as events,  -- A JSON list of name, time_ns and attributes; null without events.
    whole_json(links) as links,  -- A JSON list of trace_id, span_id and attributes; null without links.
    whole_json(resource) as resource,  -- The sender's attributes, as a JSON object: resource->>'service.name'.
    whole_json(scope) as scope  -- The instrumentation's name, version and attributes, as a JSON object.
from store.spans;

-- One row is a tool call that the agent asked for.
create or replace view steps as select
    run_id,  -- The run that it belongs to.
    step,  -- Its place in the run, from 1.
    trace_id,  -- The trace of its span.
    span_id,  -- Its span; for a call that never got one, the span of the model call that asked.
    started_at,  -- When it began.
    tool,  -- The tool's name.
    arguments,  -- The redacted arguments, as JSON: arguments->>'order_id' gives one.
    result_preview,  -- The start of the redacted result.
    latency_ms,  -- How long it took.
    confidence,  -- How sure the agent was of the call, from 0 to 1.
    low_confidence,  -- Whether a confidence was given, and below the threshold.
    status,  -- ok, failed or waiting.
    failure,  -- The kind of failure, such as invalid_arguments, timeout or tool_error.
    error,  -- The redacted error message.
    attempts,  -- How many times the tool ran; 0 when the call was refused.
    flags,  -- Any of {flag_names}.
    confidence_source,  -- Where the confidence came from.
    confidence_threshold,  -- The threshold that the confidence was held to.
    invalid_arguments,  -- The names of the arguments that failed validation.
    repairs,  -- The failed step that this one tries again.
    same_call,  -- How many identical calls the run had made, this one included; null for a polling tool.
    read_only,  -- Whether the tool only looks things up: as it declares, or else by its name.
    replayed,  -- Whether the ledger answered with a stored result, and nothing ran.
    fallback,  -- Whether the result came from the tool's fallback.
    approval_id,  -- The approval that the call needed.
    signals,  -- What is suspect about it, such as invented_identifier.
    if(result_id is null, result_preview, whole_text(result_id)) as result  -- The whole redacted result.
from store.steps;

-- One row is a message of a run's conversation, once however often a model was sent it.
create or replace view messages as select
    run_id,  -- The run that it belongs to.
    position,  -- Its place in the conversation, from 1.
    role,  -- system, user, assistant or tool.
    if(content_id is null, short_content, whole_text(content_id)) as content  -- Its whole redacted text; for a turn that only calls tools, the calls.
from store.messages;

-- One row is a model request, counted once however many spans describe it.
create or replace view model_calls as select
    run_id,  -- The run that it belongs to.
    trace_id,  -- The trace of its span.
    span_id,  -- Its span.
    started_at,  -- When it began.
    model,  -- The model that answered, or else the one that was asked for.
    latency_ms,  -- How long it took.
    input_tokens,  -- Tokens in, cached ones included.
    output_tokens,  -- Tokens out.
    cost_usd,  -- Its price in US dollars; null when the price or the tokens are unknown.
    finish_reason,  -- Why the model stopped: stop, tool_calls, length (cut off), content_filter, or the provider's word.
    error,  -- The redacted error, if the request failed.
    cached_input_tokens,  -- The input tokens that were read from a cache.
    steps_before  -- How many of the run's steps began before it.
from store.model_calls;

-- One row is a run: one task, or one turn of a conversation.
create or replace view runs as select
    run_id,  -- lusser.run.id where the spans carry one, or else the trace's id.
    trace_id,  -- Its first trace.
    agent,  -- The agent's name, or else the service's.
    version,  -- The agent's version.
    task,  -- The problem that it worked on, the same across trials and versions.
    conversation,  -- The conversation or session that it is a turn of.
    principal,  -- Whom the agent acted for.
    attributes,  -- The application's own labels, as a JSON object: attributes->>'region'.
    input,  -- What was asked, redacted and bounded.
    output,  -- What was answered, redacted and bounded.
    started_at,  -- When it began.
    duration_ms,  -- From its first span's start to its last span's end.
    case
        when outcome = 'running' and last_span_at < now() - interval 1 hour then 'abandoned'
        when outcome = 'waiting' and expires_at < now() then 'abandoned'
        else outcome
    end as outcome,  -- completed, failed, stopped, cancelled, waiting, running or abandoned.
    reason,  -- Why it did not complete: a verdict's note, the limit that stopped it, or the error.
    verdict_source is not null as verified,  -- Whether a verdict stands behind the outcome.
    false_success,  -- It ended normally without reporting failure, and someone else judged it failed.
    total_steps,  -- How many tool calls the agent asked for.
    total_latency_ms,  -- The sum of its steps' known latencies; null when none is known.
    flagged_steps,  -- How many steps have a flag.
    low_confidence_steps,  -- How many steps have low confidence.
    failed_steps,  -- How many steps failed.
    input_tokens,  -- Tokens in, over its model calls; null when one's are unknown.
    output_tokens,  -- Tokens out, over its model calls; null when one's are unknown.
    cost_usd,  -- The price of its model calls in US dollars; null when one's is unknown.
    flags,  -- Its steps' flags, each once.
    flagged_steps > 0 as flagged,  -- Whether it has a flag.
    model,  -- The model that it called most.
    lowest_confidence,  -- The confidence of its least sure step.
    first_failed_step,  -- The number of its first failed step; null when none failed.
    first_failed_tool,  -- That step's tool.
    first_failure,  -- That step's kind of failure.
    total_model_calls,  -- How many model requests it made.
    expected_tools,  -- The tools that the task calls for; empty when nothing should change, null when unknown.
    verdict_source,  -- Whose verdict stands: person or program.
    trace_ids,  -- All its traces, in order.
    signals,  -- What is suspect about its steps and its ending, each once.
    risk,  -- The probability that it failed, from 0 to 1; its own verdict plays no part.
    string_split(replace(replace(
        reasons, chr(30), coalesce(peer, '')), chr(31), coalesce(failed_peer, '')
    ), chr(29)) as risk_reasons,  -- Sentences that say what the risk rests on.
    suspect_step,  -- The step to look at first, if it failed; null without steps.
    finding,  -- What went wrong, if it failed: missing_effect, extra_effect, differing_argument, gave_up, tool_error or null.
    finding_tool,  -- The tool that the finding concerns.
    finding_argument,  -- The name of the argument that differs.
    environment  -- Where it ran, such as production: deployment.environment.name.
from store.runs;

-- One row is a judgement of a run. A person's outranks a program's; then the latest stands.
create or replace view verdicts as select
    run_id,  -- The run that was judged.
    success,  -- Whether the task really got done.
    source,  -- person or program.
    judged_by,  -- Who judged; "application" for the run's own report.
    judged_at,  -- When.
    note  -- The reason given.
from (
    select run_id, success, source, judged_by, judged_at, note from store.verdicts as given
    where not exists (
        select 1 from store.verdicts as withdrawal
        where withdrawal.success is null and withdrawal.run_id = given.run_id
            and withdrawal.source = given.source and withdrawal.judged_at = given.judged_at
            and coalesce(withdrawal.judged_by, '') = coalesce(given.judged_by, '')
    )
    union all
    select run_id, reported_success, 'program', 'application', last_span_at, null
    from store.runs where reported_success is not null
);

-- One row is a named measurement of a run or a step. It changes no outcome.
create or replace view scores as select
    run_id,  -- The run that was scored.
    step,  -- The step that was scored; null for the whole run.
    name,  -- What was measured.
    value,  -- The number; true is 1 and false is 0. Null for a label alone.
    label,  -- The label, if it has one.
    comment,  -- The redacted reason given.
    source,  -- program, user (an end user's feedback) or person (a reviewer).
    scored_by,  -- Who scored; "application" for run.score.
    scored_at,  -- When.
    case when is_boolean then 'boolean' when value is null then 'label' else 'number' end as kind,  -- number, boolean or label.
    span_id,  -- The span that was scored, if the scorer named one.
    latest  -- False once the same scorer has replaced or withdrawn it. Only the latest count in figures.
from (
    select *, row_number() over (
        partition by run_id, name, step, span_id, source, scored_by
        order by scored_at desc, value, label, comment
    ) = 1 as latest
    from store.scores where error is null
) where value is not null or label is not null;

-- In either case. This takes half the time of lowering the text.
create or replace macro holds(text, needle) as
    regexp_matches(text, regexp_escape(needle), 'i');

-- The runs whose steps, messages, verdicts or scores hold this text.
create or replace macro runs_that_hold(needle) as table
with recursive found(id) as (
    select id from store.contents where holds(body, needle) and (
        parts is null or holds(regexp_replace(body, '\x{FDD0}.{17}', '', 'g'), needle)
    )
    union
    select id from (select id, unnest(parts) as part from store.contents) where part in (from found)
)
select run_id from store.steps where result_id in (from found)
    or holds(concat_ws(' ', tool, arguments, result_preview, error), needle)
union select run_id from store.messages
    where content_id in (from found) or holds(short_content, needle)
union select run_id from main.verdicts where holds(note, needle)
union select run_id from main.scores where holds(concat_ws(' ', label, comment), needle);
