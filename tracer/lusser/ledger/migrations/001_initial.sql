-- The same statements serve SQLite and PostgreSQL. Times are Unix seconds.

create table lusser_format (version integer not null);

insert into lusser_format (version) values (1);

-- A run that can be resumed.
create table lusser_runs (
    run_id text primary key,
    principal text,
    profile text not null, -- JSON: what the run was opened with
    memory text not null default '{}', -- JSON: what it knew when it was last left
    ended text, -- "finished", or the limit that stopped it
    steps bigint not null default 0,
    calls bigint not null default 0,
    retries bigint not null default 0,
    turns bigint not null default 0,
    tokens bigint not null default 0,
    cost_usd double precision not null default 0,
    unpriced bigint not null default 0, -- model requests whose price is unknown
    seconds double precision not null default 0,
    updated_at double precision not null
);

-- The model loop's conversation, as JSON, so that another process can take it up.
create table lusser_conversations (
    run_id text primary key,
    revision bigint not null,
    state text not null
);

-- One call's request for approval, claim and result. See entries.py.
create table lusser_entries (
    id text primary key,
    run_id text not null,
    digest text not null,
    turn integer not null,
    step bigint not null,
    agent text not null,
    tool text not null,
    key text,
    arguments text not null,
    shown text not null,
    principal text,
    roles text not null,
    call_id text,
    confidence double precision,
    earlier_flags text not null,
    requested_at double precision not null,
    state text not null,
    role text,
    expires_at double precision,
    approved integer,
    decided_by text,
    decided_at double precision,
    reason text,
    announced integer not null,
    holder text,
    alive_until double precision,
    finished_at double precision,
    result text,
    fallback integer not null,
    settled_by text,
    note text,
    unique (run_id, digest, turn)
);

-- Whatever the code above it does, a key has one claim.
create unique index lusser_claims on lusser_entries (key)
where state in ('running', 'unknown', 'done');

create index lusser_unfinished on lusser_entries (run_id, tool)
where state in ('pending', 'approved', 'running', 'unknown');

create index lusser_unannounced on lusser_entries (id)
where announced = 0 and decided_at is not null;
