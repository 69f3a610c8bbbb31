import numpy as np

from slatewise.features.ranking.spark import training_rows


def test_a_chunk_stays_in_one_row_unless_it_is_crowded():
    chunk = np.repeat(np.arange(5), [10, 20, 3, 100, 5])
    rows = training_rows._row_numbers(chunk)
    assert (np.diff(rows) >= 0).all() and np.bincount(rows).max() < 3 * training_rows.ROW_LISTS
    assert [len(set(rows[chunk == each])) for each in range(5)] == [1, 1, 1, 7, 1]
