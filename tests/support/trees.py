"""Random rows that overlap as the turns, episodes and branches of a batch do."""

from hypothesis import strategies as st

from manyturn.training.packing import Row


@st.composite
def forests(draw, most_rows=10):
    """Each row continues a part of an earlier one, in few enough words to coincide often."""
    rows = []
    for _ in range(draw(st.integers(1, most_rows))):
        earlier = draw(st.sampled_from([*(row.ids for row in reversed(rows)), ()]))
        shared = earlier[: len(earlier) - draw(st.integers(0, len(earlier)))]
        new = draw(st.lists(st.integers(4, 6), min_size=max(0, 2 - len(shared)), max_size=12))
        ids = (*shared, *new)
        rows.append(Row(ids, len(ids) - draw(st.integers(1, len(ids) - 1))))
    return rows


def prefixes(rows):
    """One for each token that must be computed."""
    return {row.ids[:length] for row in rows for length in range(1, len(row.ids))}
