-- Packed texts, whole, for programs that open the file without Lusser. functions.py has what
-- Lusser itself uses, and content/references.py the kinds of reference. chr(64976) starts one.

-- Each round puts contents in the place of references. `escapes` counts the JSON strings that
-- are around a piece. A structure takes the place of the string that refers to it.
create or replace macro whole_packed(packed, depth) as (
    with recursive pieces(path, escapes, text, is_packed) as (
        select []::bigint[], depth,
            regexp_replace(packed, '"(\x{FDD0}s[0-9a-f]{16})"', '\1', 'g'), true
        union all
        select path || [place, piece.number], escapes + piece.deeper, piece.text, piece.is_packed
        from (
            select path, escapes, place, part, if(place > 1, part[1], '') as kind
            from pieces, unnest(string_split(text, chr(64976))) with ordinality as _(part, place)
            where is_packed
        )
        left join (select id, any_value(body) as body from store.contents group by id)
            on id = if(kind in ('', 'o'), null, try_cast('0x' || part[2:17] as ubigint)),
        unnest([
            {number: 0, deeper: 0, text: if(kind in ('q', 'a'), '"', ''), is_packed: false},
            {
                number: 1, text: body, is_packed: true,
                deeper: case when kind in ('q', 'a') then 1 when kind = 's' then -1 else 0 end
            },
            {number: 2, deeper: 0, text: if(kind in ('q', 'a'), '"', ''), is_packed: false},
            {number: 3, deeper: if(path = [], -depth, 0), text: part[if(place > 1, 18, 1):], is_packed: false}
        ]) as _(piece)
        where piece.text <> ''
    )
    select string_agg(
        list_reduce(
            list_resize([text], escapes + 1, ''), lambda it, _: (to_json(it)::varchar)[2:-2]
        ), '' order by path
    ) from pieces where not is_packed
);

create or replace macro whole_text(id) as
    whole_packed(chr(64976) || 't' || format('{:016x}', id), 0);

-- A column that is a string of references holds its JSON in those contents.
create or replace macro whole_json(it) as if(contains(it, chr(64976)), whole_packed(
    if(starts_with(it, '"'), (
        select string_agg(body, '' order by place)
        from unnest(string_split(it, chr(64976))[2:]) with ordinality as _(part, place)
        join (select id, any_value(body) as body from store.contents group by id)
            on id = try_cast('0x' || part[2:17] as ubigint)
    ), it::varchar), 1
)::json, it);

create or replace macro whole_attributes(it) as whole_json(it);
