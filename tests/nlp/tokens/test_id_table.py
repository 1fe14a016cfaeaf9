import numpy
import pytest

from ops_plugin.nlp.tokens.id_table import UNKNOWN, IdTable


@pytest.mark.parametrize("largest", [5000, 2**64 - 1])
def test_gives_what_a_dict_gives(largest):
    rng, table, plain = numpy.random.default_rng(0), IdTable(10_000), {}
    pool = rng.integers(0, largest, 4000, "uint64")
    pool[:40] = 0
    for _ in range(12):
        ids = numpy.unique(rng.choice(pool, rng.integers(0, 700)))
        values = rng.integers(1, 2**64 - 1, len(ids), "uint64")
        table.add(ids, values)
        plain = dict(zip(ids.tolist(), values.tolist(), strict=True)) | plain
        assert table.get(pool).tolist() == [plain.get(id_, UNKNOWN) for id_ in pool.tolist()]
        assert len(table) == len(plain)


def test_starts_again_at_its_bound():
    table = IdTable(100)
    for ids in numpy.split(numpy.arange(1, 1000, dtype="uint64"), [60, 120, 130]):
        table.add(ids, ids)
        assert len(table) <= 100
        assert table.get(ids[:100]).tolist() == ids[:100].tolist()
