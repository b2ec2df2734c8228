"""Columns of ranges."""

import numpy as np
import pandas as pd
import pytest

from dklab.io.columns import TableConverter, infer_columns
from dklab.utils.errors import InputError


def test_ranges_become_midpoints():
    table = pd.DataFrame({"clock": [*(f"{i} to {i + 1} " for i in range(30)), "2.5", "N/A"]})
    converter = TableConverter(infer_columns(table))
    np.testing.assert_array_equal(converter.to_matrix(table)[-3:, 0], [29.5, 2.5, np.nan])
    with pytest.raises(InputError, match="'fast' is neither a number nor a range"):
        converter.to_matrix(pd.DataFrame({"clock": ["1", "fast"]}))


@pytest.mark.parametrize(("template", "count"), [("{} to 99", 5), ("{}-99", 30), ("{} - 3", 30)])
def test_bands_codes_and_scores_stay_categories(template, count):
    table = pd.DataFrame({"cells": [template.format(40 + i) for i in range(count)]})
    assert infer_columns(table)[0]["kind"] == "category"
