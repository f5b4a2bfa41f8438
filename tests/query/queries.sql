-- Each query must give DuckDB's answer on the tables of tables.py. A blank line ends one.

-- names, aliases and order
select A, t.b + 1 as c, c * 2 as d from T where d > 2 order by d desc nulls first, a, id;

-- stars
select * exclude (s) replace (t.a + 1 as a) from t;

-- a table's star
select u.*, t.b from t, u where t.id = u.id;

-- no table
select 1 + 1 as two, 'x' as x where 1 < 2;

-- values and ranges
select * from (values (1, 'a'), (2.5, null)) v(n, s), range(2, 9, 3) r(i);

-- limit and offset
select id from t order by b nulls first, a desc, id limit 5 offset 3;

-- distinct
select distinct a, b is null from t;

-- distinct on
select distinct on (a) a, id from t order by a, b desc, id;

-- using and natural
select * from t full join u using (a, b) natural left join (select 1 as a, 'one' as word) w;

-- every join with a further condition
select 'left', t.id, u.id from t left join u on t.a = u.a and t.b < u.b and t.id > 4
union all select 'right', t.id, u.id from t right join u on t.a = u.a and t.b < u.b and u.id > 4
union all select 'full', t.id, u.id from t full join u on t.a = u.a and (t.b = 1 or u.b = 2)
union all select 'semi', id, null from t semi join u on t.a < u.a and t.b > u.b
union all select 'anti', id, null from t anti join u on t.a = u.a + 1;

-- joins in brackets
select t.id, u.id, v.id from t left join (u join v on u.b = v.b and v.a = 1) on t.a = u.a;

-- a comma binds more loosely than a join
select t.id, u.id, v.id from t, u right join v on u.id = v.id + 9 where t.id = v.a;

-- a key that every branch of an OR has
select t.id, u.id from t, u where (t.a = u.a and t.b = 1) or (t.a = u.a and u.b = 2 and t.id > 3);

-- an outer join that a filter makes inner
select t.id, u.id from t full join u on t.a = u.a where u.b > 0 or (u.id + t.id) % 2 = 0;

-- an outer join that stays
select t.id, u.id from t left join u on t.a = u.a where coalesce(u.b, 9) > 1;

-- as of
select t.id, u.id from t asof left join u on t.a = u.a and t.id > u.id;

-- as of, forward and inner
select t.id, u.id from t asof join u on t.id + 2 <= u.id;

-- lateral
select t.id, top.id from t left join lateral (select id from u where u.a = t.a order by id limit 2) top on true;

-- lateral with an aggregate
select t.id, n, m from t, (select count(*) n, max(u.b) + t.b m from u where u.a < t.a);

-- aggregates
select a, count(*), count(b), count(distinct b), sum(distinct b), avg(b) filter (where id > 5),
  min(s), bool_or(b > 1), median(b), stddev(b), count_if(b = 1), quantile_disc(id, 0.3)
from t group by a;

-- aggregates of no rows
select count(*), sum(a), max(s) from t where id < 0;

-- aggregates with an order
select a, string_agg(s, '-' order by id desc), list(b order by id), first(b order by b, id) from t group by 1;

-- keys that are expressions
select a + b as k, (a + b) * 2, a, sum(id) from t group by k, a having sum(id) > 3 and k is not null;

-- group by all
select a, b % 2, count(*) from t group by all order by all;

-- having alone
select sum(a) from t having count(*) > 1000;

-- rollup
select a, b, grouping(a, b), count(*), rank() over (order by count(*)) from t group by rollup (a, b);

-- cube and grouping sets
select a, b, s, sum(id) from t group by cube (a, b), grouping sets ((s), ());

-- windows
select id, row_number() over w, lag(b, 2, -1) over w, lead(b, -1) over w, ntile(3) over w,
  sum(b) over (w rows between 1 preceding and 2 following), last_value(b ignore nulls) over w,
  count(*) over (order by b range between 1 preceding and current row), max(a) over (),
  sum(id) over (order by a desc groups 1 preceding), nth_value(s, 2) over w
from t window w as (partition by a order by id);

-- qualify
select id, dense_rank() over (partition by a order by b nulls first, s desc) r from t qualify r <= 2;

-- set operations
(select a from t intersect select b from u) union (select a + 10 from t except select b + 10 from u);

-- set operations that keep duplicates
(select a, b from t intersect all select a, b from u) union all (select a, b from t except all select a, b from u);

-- union by name, ordered
select id, a from t union all by name select s, id + 100 as id from u order by id desc limit 20;

-- named queries
with x(k, n) as (select a, count(*) from t group by a), y as (select * from x where n > 1)
select x.k, y.k from x join y on x.n < y.n;

-- a named query inside a correlated subquery
with x as (select a, b from t) select * from x where b > (select avg(b) from x y where y.a = x.a);

-- scalar subqueries
select id, (select max(b) from u), (select count(*) from u where u.a = t.a),
  (select 7 from u where u.id = t.id + 8), (select sum(u.b + t.b) from u where u.id < t.id),
  (select count(*) from u where u.a = t.a having count(*) < 2)
from t;

-- a correlated aggregate in a condition
select id from t where b < (select 0.9 * avg(b) + 1 from u where a = t.a);

-- exists
select id, exists (select 1 from u where u.a = t.a and u.b <> t.b) from t
where exists (select 1 from u where u.a = t.a or t.b = 1) and not exists (select 1 from v where v.id = t.id * 2)
  and exists (select * from v);

-- in as a value
select id, a in (select b from u), a not in (select b from u where b is not null),
  a in (select b from u where false), a in (select b from u where u.id > t.id), (a, b) in (select a, b from u where a + b > 0)
from t where a + b >= 0;

-- not in with nulls
select 1, id from t where a not in (select b from u)
union all select 2, id from t where a not in (select b from u where b > 1)
union all select 3, id from t where a not in (select b from u where u.a = t.b);

-- any and all
select id, a > any (select b from u), a >= all (select b from u where b is not null),
  a <> any (select b from u where u.a = t.b), a = all (select b from u where u.id = t.id) from t;

-- two levels of correlation
select id from t where exists (
  select 1 from u where u.a = t.a and u.b >= (select min(v.b) from v where v.a = u.a and v.id > t.id));

-- correlation through a union, a window and an outer join
select id, (select max(r) from (select rank() over (order by b) r from u where a = t.a union select t.b)),
  (select count(*) from u full join v on u.id = v.id and u.a = t.a) from t;

-- a subquery on a group
select a, (select count(*) from u where u.a = t.a) from t group by a having sum(b) > (select avg(b) from u);

-- a subquery in an outer join's condition
select t.id, u.id from t left join u on t.a = u.a and u.id = (select max(id) from v where v.a = u.a);

-- unnest
select id, item, unnest([a, b]) from t, unnest(string_split(s, 'b')) x(item);

-- a cycle of joins
select count(*) from t, u, v where t.a = u.b and u.a = v.b and v.a = t.b;
