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

-- joins whose condition reads one side or none
select t.id, v.id from t left join v on true union all select t.id, v.id from t left join v on v.a = 1
union all select t.id, v.id from t right join v on t.id = 3 union all select t.id, v.id from t full join v on false
union all select id, null from t anti join v on v.a = 9 union all select id, null from t semi join v on 1 = 1;

-- keys in which null matches null
select t.id, u.id from t, u where t.a is not distinct from u.a and t.b = u.b
union all select t.id, u.id from t full join u on (t.a = u.a or (u.a is null and t.a is null)) and t.b = u.b
union all select id, null from t where not exists (select 1 from u where u.a is not distinct from t.b and u.id < 6);

-- a subquery that reads both sides of a join
select t.id, u.id from t full join u on t.a = u.a and exists (select 1 from v where v.a = t.b and v.b = u.b)
union all select id, null from t anti join u on t.b in (select b from v where v.id > u.id)
union all select t.id, u.id from t join u on u.id = (select max(id) from v where v.a = t.a);

-- a column that is a key twice
select t.id, u.id, v.id from t, u, v where t.a = u.a and t.b = u.a and v.a = t.a and v.b = u.b;

-- a positional join
select t.id, u.id from t positional join u;

-- a subquery that is compared after a cast
select id, '2' in (select b from u) and a in (values (1), (2)) from t;

-- an alias of a subquery in the condition of a join
select t.id, (select max(b) from v where v.a = t.a) m from t, u where t.id = u.id and m > 1;

-- an aggregate of the outer query
select a, (select max(t.b) + count(*) from u where u.a = t.a) from t
group by a having exists (select 1 from v where v.id < sum(t.b));

-- a key with a subquery
select a in (select b from v), count(*) from t group by a in (select b from v);

-- a subquery as a list
select id, array(select id * t.id from u where u.a < t.a order by b, id desc), array(select id from v order by id) from t;

-- an ordered aggregate in a correlated subquery
select id, (select string_agg(s, '' order by u.id desc) from u where u.a < t.a) from t;

-- statistics
select a, regr_count(id, b), regr_slope(id, b), regr_intercept(id, b), regr_r2(id, b), regr_sxy(id, b),
  skewness(id), kurtosis(id), sem(b), geomean(id + 1), weighted_avg(id, b + 1), quantile_cont(id, [0.25, 0.5]),
  count(distinct (b, s)), regr_avgx(sum(b), a) over ()
from t group by a;

-- frames that exclude rows
select id, sum(b) over (order by id rows between 2 preceding and 1 following exclude current row),
  avg(b) over (partition by a order by b range between unbounded preceding and current row exclude current row),
  count(*) over (order by a groups between 1 preceding and 1 following exclude ties),
  min(id) over (order by b rows between unbounded preceding and unbounded following exclude group),
  count(b) over (order by id rows between 3 preceding and 2 preceding exclude current row)
from t;

-- an order inside a window's function
select id, string_agg(s, '' order by id desc) over (partition by a), sum(b order by id) over () from t;

-- unnest of several lists, with places
select id, x, s, n from t, unnest(range(a)) with ordinality w(x, n)
union all select id, unnest(range(b)), unnest([s]), null from t;

-- unnest in an outer join
select id, x from t left join unnest(range(a)) w(x) on true
union all select id, x from t left join unnest(range(a)) w(x) on x > b
union all select id, (select sum(x) from unnest([a, b, id]) w(x)) from t;

-- series
select null, n * place from t, generate_series(5, b + 4) with ordinality g(n, place)
union all select date '2000-01-01' + id::int, n from t, generate_series(1, a) g(n)
union all select day, null from generate_series(date '2024-01-31', date '2024-04-29', interval 1 month) g(day)
union all select day, null from range(timestamp '2024-01-02', timestamp '2024-01-01', interval '-8 hours') g(day);

-- pivot
select * from (select a, b, id from t) pivot (sum(id) as total, count(*) as n for b in (0 as zero, 2));

-- unpivot
select * from t unpivot (value for name in (a, b as 'second')) union all select * from u unpivot include nulls (x for k in (a, b));

-- columns by a pattern, and a struct's fields
select p.*, columns('^[ab]$') + 1 from (select a, b, {'x': id, 'y': s} p from t);

-- limit in percent
select id from t order by b, id limit 30%;

-- a set operation ordered by an operand's expression
select t.a % 2, id from t union select b, id + 50 as other from u order by t.a % 2, other;

-- a recursive query
with recursive walk(id, depth, path) as (
  select id, 0, id::text from v where a = 1
  union all select t.id, depth + 1, path || '>' || t.id from walk join t on t.id // 2 = walk.id and t.id > 0)
select * from walk;

-- a recursive query on a cycle
with recursive reached as (select 0 as a union select u.b from reached join u using (a))
select count(*), sum(x.a) from reached x join reached y using (a);

-- a range of months
with days as (select id, a, timestamp '2024-01-27' + interval (id * 37 % 150) hour + interval (id % 3) month as moment from t)
select id, sum(id) over (order by moment range between interval 1 month preceding and current row),
  count(distinct a) over (order by moment desc range between interval '1 month' preceding and interval '1 month 2 days' following),
  max(id) over (partition by a order by moment::date range between interval 1 month following and interval 1 year following)
from days;

-- the first few of a group, and other rare aggregates
select a, max(b, 2), arg_min(b, id, 3), percentile_disc(0.25) within group (order by id desc),
  avg(date '2024-01-01' + id::int)::date, grouping_id(a)
from t group by rollup (a);

-- a limit from a subquery
select id from t order by id desc limit (select max(a) from u);

-- samples have their size
select count(distinct id) from t using sample 5 rows union all select count(*) from t tablesample 100%
union all select count(distinct id) from (from t order by random() limit 7)
union all select count(distinct random()) from t where random() <> random();
