"""Raw readings as a file, for a camera that hides nothing. docs/hardware.md describes its arrays."""

import io
from collections import defaultdict

import numpy as np

from spid.core.arrays import Floats
from spid.core.geometry import BLOCK, MIRRORS, ONE_BLOCK, shrink
from spid.core.rig import Shown
from spid.privacy.redaction import FrameRecord
from spid.sensing.coding import ladder_shapes


class ReadingsFile:
    """Gathers what the gate gives to `add`. `flat` is as `Rig.flat`."""

    def __init__(self, flat: Floats) -> None:
        self._flat, self._frames = flat, 0
        self._columns = defaultdict[str, list[Floats]](list)

    def add(self, shown: list[Shown], record: FrameRecord) -> None:
        """Take in a frame."""
        for (shapes, blocks), cells, pending in shown:
            readings, lit = pending(), cells & ~np.reshape(record.burnt_out, (-1, 1))
            columns = {
                "frame": np.full(len(shapes), self._frames, np.int32),
                "shape": shapes.astype(np.int16),
                "corner": (np.column_stack(np.divmod(blocks, record.geometry.columns)) * BLOCK).astype(np.int16),
                "open": ONE_BLOCK.cell_map(lit[:, None])[blocks],
                "readings": (readings.values.T * record.white).astype(np.float32),
                "variance": (readings.variance * record.white**2).astype(np.float32),
            }
            for name, column in columns.items():
                self._columns[name].append(column)
        self._frames += 1

    def encoded(self) -> bytes:
        """The `.npz` file."""
        arrays = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        shapes = shrink(ladder_shapes().view(np.uint8), MIRRORS).astype(np.float32)
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, shapes=shapes, flat=self._flat, **arrays)
        return file.getvalue()
