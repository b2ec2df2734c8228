import numpy as np
import pandas as pd
import pytest

from dklab.io.table_loader import load_table


@pytest.fixture
def load(tmp_path):
    """Load text, bytes, a DataFrame or whatever a function writes, with the target `price`."""

    def load_content(content, name="t.csv", **settings):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_table(path, {"target": "price", **settings})

    return load_content


@pytest.fixture
def load_column(load):
    """Load a table whose first column `x` holds the given cells."""

    def load_cells(cells, delimiter=",", **settings):
        other, price = np.random.default_rng(0).integers(100, size=(2, len(cells)))
        table = pd.DataFrame({"x": cells, "other": other, "price": price})
        return load(table.to_csv(index=False, sep=delimiter), **settings)

    return load_cells
