-- The tables of format 2. Users read the views in views.sql; these are the collector's own.
--
-- `batch` numbers the commit that wrote a row. Ids are random, so it is what lets DuckDB
-- skip row groups when a few runs are looked up. There are no keys: an index costs more
-- than the rest of an insert, and the one writer keeps rows unique.

create schema store;

create table store.format (version integer not null);
insert into store.format values (2);

create table store.progress (
    last_batch bigint not null,  -- the batch that wrote this row
    derived_through bigint not null,  -- all that this batch and earlier ones stored is derived
    derived_version integer not null,  -- of the code that derives
    outdated_through bigint not null  -- runs first seen by this batch await deriving again
);
insert into store.progress values (0, 0, 0, 0);

-- The record. A span's JSON columns are packed: see the `content` package.

create table store.contents (
    batch bigint,
    id ubigint,  -- a hash of the body; a restart may store a body again, until the next compaction
    body varchar using compression zstd,
    parts ubigint[]  -- the contents that the body refers to
);

create table store.spans (
    batch bigint,
    trace_id varchar,
    span_id varchar,
    parent_span_id varchar,
    name varchar,
    kind utinyint,
    start_ns bigint,
    end_ns bigint,
    status_code utinyint,
    status_message varchar,
    attributes json using compression zstd,
    events json using compression zstd,
    links json,
    resource json,
    scope json,
    extras json,  -- trace state, flags and dropped counts, where a span has any
    -- Keyed, and taken before redaction where that changed a tool's arguments or result.
    call_fingerprint varchar,
    result_fingerprint varchar,
    size bigint,  -- roughly its bytes when whole
    -- Copies of attributes, to filter on without parsing them.
    run_id varchar,
    start_known boolean,
    duration_known boolean,
    arrived_at timestamptz
);

create table store.verdicts (
    batch bigint,
    subject varchar,  -- the run or trace that the judge named
    run_id varchar,  -- derived: the run that this stands for
    success boolean,  -- null withdraws the verdict with the same run, source, judge and time
    source varchar,
    judged_by varchar,
    judged_at timestamptz,
    note varchar,
    arrived_at timestamptz
);

create table store.scores (
    batch bigint,
    subject varchar,  -- the run or trace that the scorer named
    run_id varchar,  -- derived: the run that this stands for
    step integer,  -- derived where there is a span_id
    span_id varchar,
    name varchar,
    value double,  -- a row with no value, label or error withdraws its scorer's earlier ones
    is_boolean boolean,
    label varchar,
    comment varchar,
    source varchar,
    scored_by varchar,
    scored_at timestamptz,
    error varchar,  -- why the scorer gave no score
    arrived_at timestamptz
);

-- Derived from the record; `lusser rebuild` writes them again.

create table store.steps (
    batch bigint,
    run_id varchar,
    step integer,
    trace_id varchar,
    span_id varchar,
    started_at timestamptz,
    tool varchar,
    arguments json using compression zstd,
    result_preview varchar using compression zstd,
    latency_ms double,
    confidence double,
    low_confidence boolean,
    status varchar,
    failure varchar,
    error varchar,
    attempts integer,
    flags varchar[],
    confidence_source varchar,
    confidence_threshold double,
    invalid_arguments varchar[],
    repairs integer,
    same_call integer,
    read_only boolean,
    replayed boolean,
    fallback boolean,
    approval_id varchar,
    signals varchar[],
    result_id ubigint  -- the content with the whole result, where the preview is cut
);

create table store.messages (
    batch bigint,
    run_id varchar,
    position integer,
    role varchar,
    short_content varchar using compression zstd,
    content_id ubigint  -- in place of that, for a long one
);

create table store.model_calls (
    batch bigint,
    run_id varchar,
    trace_id varchar,
    span_id varchar,
    started_at timestamptz,
    model varchar,
    latency_ms double,
    input_tokens bigint,
    output_tokens bigint,
    cost_usd double,
    finish_reason varchar,
    error varchar,
    cached_input_tokens bigint,
    steps_before integer,
    -- To find the same request in another trace.
    response_id varchar,
    is_lone boolean,  -- whether it is all that its trace holds
    instrumentor varchar
);

create table store.runs (
    batch bigint,
    first_batch bigint,  -- none of the run's spans was written before this one
    run_id varchar,
    trace_id varchar,
    trace_ids varchar[],
    agent varchar,
    version varchar,
    task varchar,
    conversation varchar,
    principal varchar,
    environment varchar,
    attributes json,
    input varchar,
    output varchar,
    model varchar,
    started_at timestamptz,
    duration_ms double,
    last_span_at timestamptz,
    expires_at timestamptz,
    outcome varchar,
    reason varchar,
    reported_success boolean,
    verdict_source varchar,
    false_success boolean,
    total_steps integer,
    total_latency_ms double,
    flagged_steps integer,
    low_confidence_steps integer,
    failed_steps integer,
    total_model_calls integer,
    input_tokens bigint,
    output_tokens bigint,
    cost_usd double,
    lowest_confidence double,
    first_failed_step integer,
    first_failed_tool varchar,
    first_failure varchar,
    expected_tools varchar[],
    flags varchar[],
    derived_version integer,
    signals varchar[],
    digest blob using compression zstd,  -- see derive/digest.py
    digest_names varchar,
    -- The learner sets the rest in place. DuckDB would move the whole row to update a list.
    risk_fit integer,  -- the fit that scored the run; null until one has
    risk double,
    suspect_step integer,
    finding varchar,
    finding_tool varchar,
    finding_argument varchar,
    -- Sentences. They hold marks in place of the two ids below, so that many runs share them.
    reasons varchar,
    peer varchar,  -- the run that this one differs from
    failed_peer varchar  -- a failed run with the same effects
);

-- The latest fit for which every run is scored again, and the history that it saw.
create table store.risk_fit (number integer not null, stamp ubigint, runs bigint not null);
insert into store.risk_fit values (0, null, 0);

-- What looks like a call and gave no row. Where the spans make no run, `run_id` is the trace's id.
create table store.unread (
    batch bigint, run_id varchar, trace_id varchar, name varchar, count integer
);

-- Runs that could not be derived. Their spans are stored all the same.
create table store.set_aside (batch bigint, run_id varchar, trace_ids varchar[], reason varchar);
