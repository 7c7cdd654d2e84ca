"""Turns what an environment returns into arrays, and says so when it is at fault."""

from typing import Any

import numpy as np

from relayrl_core.data.arrays import Columns
from relayrl_core.data.layout import Layout
from relayrl_core.errors import RelayError


def observation_columns(layout: Layout, parts: dict[str, Any], rows: int) -> Columns:
    """Copies, since an environment may reuse its buffers. `parts` has `rows` values per leaf."""
    columns = {}
    for path, leaf in layout.leaves.items():
        try:
            columns[path] = column = np.array(parts[path], leaf.dtype)
            if column.shape != (rows, *leaf.shape):
                raise ValueError(f"its shape is {column.shape[1:]}")
        except (ValueError, TypeError) as cause:
            raise RelayError(
                f"The environment's {layout.name(path)} does not fit its space, {leaf.space}: {cause}. "
                "Mend the environment or its observation_space."
            ) from cause
    return columns


def mask_row(mask: Any) -> Any:
    """Gymnasium writes the mask of a MultiDiscrete as one array per choice."""
    return np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else mask
