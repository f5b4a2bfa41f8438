import datetime
import json

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpcflow.cli import main

DAYS = [datetime.date(2024, 5, 1 + i % 3) for i in range(9)]
ORDERS = pa.table({"shop": [1, 2, 1] * 3, "day": DAYS, "amount": range(9)})
QUERY = """\
select name, sum(amount) as total from orders join shops using (shop)
where day <= $day and amount >= $least group by name order by total desc limit $top;
"""
PARAMS = "--param day=2024-05-02 --param least=1 --param top=5"
TABLES = "--table orders=orders --table shops=shops.csv"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pq.write_to_dataset(ORDERS, "orders")
    (tmp_path / "shops.csv").write_text("shop,name\n1,north\n2,south\n")
    (tmp_path / "sales.sql").write_text(QUERY)

    def called(line, status=0):
        returned, printed = main(line.split()), capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return called


def test_a_query_is_explained(cli):
    assert json.loads(cli(f"explain sales.sql {TABLES} {PARAMS} -p 4 --json").out)["p"] == 4


def test_a_query_runs_into_files(cli):
    deltalake.write_deltalake("lake", ORDERS)
    cli(f"run sales.sql --table orders=delta:lake --table shops=shops.csv {PARAMS} --output out")
    assert pq.read_table("out").to_pydict() == {"name": ["south", "north"], "total": [12, 9]}


def test_a_query_may_be_in_another_dialect(cli, tmp_path):
    (tmp_path / "half.sql").write_text("select 70001 / 2 as half")
    assert "35000.5" not in cli("run half.sql --dialect postgres").out.replace(",", "")
    assert "35000.5" in cli("run half.sql").out.replace(",", "")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"sales.sql --table orders=orders {PARAMS}", "sales.sql, line 1, column 52: no table"),
        (f"sales.sql {TABLES}", "no value for the parameter 'day'"),
        (f"sales.sql {TABLES} --table shops=other.csv", "--table shops is given twice"),
        (f"sales.sql --table orders=nowhere --table shops=shops.csv {PARAMS}", "nowhere"),
        ("missing.sql", "cannot read missing.sql"),
        (f"job.py {TABLES}", "--table is for a .sql file"),
    ],
)
def test_a_mistake_is_named(cli, line, said):
    assert said in cli(f"explain {line}", status=1).err
