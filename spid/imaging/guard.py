"""Shows patterns only under a mask that has just been seen to work.

Nothing reads the DMD's mask back, so every check is optical. All of them light whole blocks, which is no finer than
what each frame measures before it knows anything.
"""

from collections.abc import Callable

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.errors import CaptureError, Cause
from spid.imaging.geometry import BLOCK_COLUMNS, BLOCKS
from spid.imaging.rig import ALL_ON, MARKER_EVERY, Readings, Rig

_EVERY_BLOCK = np.arange(BLOCKS)
_PROOF_MASKS = (
    np.zeros(BLOCKS, bool),
    (_EVERY_BLOCK + _EVERY_BLOCK // BLOCK_COLUMNS) % 2 == 0,  # a shifted mask leaks along these edges
    _EVERY_BLOCK**2 % 67 % 2 == 0,  # and a flipped or transposed one into these blocks
)
_NOISE_LIMIT = 6  # standard deviations
_CHECK_LIMIT = 0.25  # of the witness's open reading
_PROOF_LIMIT = 0.02  # of the brightest block's reading
_LEAST_NOISE = 0.01
_OVERHEAD = 40  # the most patterns that checks and markers add to one `show`
_REMEDY = "power-cycle the board, and update its ALP library if that does not help"


class Guard:
    """The only way in which a policy reaches the rig.

    With each new mask, one bright block that was open is closed. That *witness* must read dark before the patterns
    and again after them, which catches a mask that has failed open as well as one that has not landed yet.

    Attributes:
        can_mask: False while the scene is too dark to check a mask. Only wholly open blocks may then be shown.
        shunned: `[block]`, those that no check may light. Their sums read as 0.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.can_mask = False
        self.proved = False
        self.shunned = np.zeros(BLOCKS, bool)
        self._limit = 0
        self._open = np.zeros(BLOCKS, bool)  # wholly open under the mask in force
        self._witness: int | None = None
        self._light: Floats = np.zeros(BLOCKS)
        self._bright = np.zeros(BLOCKS, bool)
        self._noise = _NOISE_LIMIT * max(rig.dark_noise, _LEAST_NOISE)

    def prove(self) -> None:
        """The full self-test: dark when masked, lit when not, and in the right place. It sets `proved`."""
        self.proved = False
        for _ in range(2):  # with no witness yet, a write that is slow to land would pass for a dark scene
            self._set_mask(self.rig.lit)
        self._survey()
        if self._bright.sum() < 2:
            return
        limit = max(self._noise, _PROOF_LIMIT * self._light.max())
        for opened in _PROOF_MASKS:
            self._set_mask(self.rig.lit & opened[:, None])
            light = self._read_sums(self._play_sums).values.mean(axis=0)
            if light[~opened].max() > limit:
                what = "is in the wrong place" if opened.any() else "does not switch the mirrors off"
                raise CaptureError(Cause.MASK, f"the DMD's mask {what}; {_REMEDY}")
            if light[opened].sum() < self._light[opened].sum() / 2 - BLOCKS * self._noise:
                raise CaptureError(Cause.MASK, f"the DMD's mask does not let light through; {_REMEDY}")
        self._witness = int(np.where(self._open, 0, self._light).argmax())
        self.proved = True

    def begin(self, budget: int) -> Readings:
        """Start a frame of at most `budget` patterns by reading every block's sum."""
        self._limit = self.rig.shown + budget
        readings = self._survey()
        self.can_mask = self.proved and bool(self._bright.sum() >= 2)
        return readings

    @property
    def room(self) -> int:
        """The most patterns that the next `show` may have."""
        return self.room_for(1)

    def room_for(self, shows: int) -> int:
        """The most patterns that so many calls of `show` may have in all."""
        return max(self._limit - self.rig.shown - _OVERHEAD * shows, 0) * MARKER_EVERY // (MARKER_EVERY + 1)

    def show(self, cells: Bools, shapes: Ints, blocks: Ints) -> Readings:
        """Show each shape on its block, with only `cells`, `[block, cell]`, open."""
        used = np.bincount(blocks, minlength=BLOCKS) > 0
        whole = (cells == self.rig.lit).all(axis=1)
        if (whole & self._open)[used].all():
            return self.rig.play(shapes, blocks) if self._witness is None else self._play_witnessed(shapes, blocks)
        if not self.can_mask:
            raise CaptureError(Cause.LIGHT, "the scene is too dark to check the mask; add light")

        eligible = self._bright & (~used | (used.sum() > 1))
        if not (eligible & self._open).any():
            self._open_up(_EVERY_BLOCK[:0])
        witness = int(np.where(eligible & self._open, self._light / self._light.max() + ~used, -1).argmax())
        if not used[witness]:
            return self._show_checked(cells & used[:, None], shapes, blocks, witness)
        own = blocks == witness
        others = cells & (used & (witness != _EVERY_BLOCK))[:, None]
        parts = (
            self._show_checked(others, shapes[~own], blocks[~own], witness),
            self.show(cells, shapes[own], blocks[own]),
        )
        back = np.argsort(np.argsort(own, kind="stable"))
        return Readings(np.hstack([p.values for p in parts])[:, back], np.hstack([p.variance for p in parts])[back])

    def _show_checked(self, cells: Bools, shapes: Ints, blocks: Ints, witness: int) -> Readings:
        # An idle block is left open to be the next witness. No pattern falls on it.
        spare = np.where(self._bright & ~cells.any(axis=1) & (witness != _EVERY_BLOCK), self._light, 0)
        cells[spare.argmax()] |= self.rig.lit[spare.argmax()] & spare.any()
        self._set_mask(cells)
        self._witness = witness
        self._play_witnessed(shapes[:0], blocks[:0])
        return self._play_witnessed(shapes, blocks)

    def _play_witnessed(self, shapes: Ints, blocks: Ints) -> Readings:
        """Play the patterns, then the witness, and then a bright block that shows up any shift in the samples."""
        assert self._witness is not None
        control = int((self._light * self._open).argmax())
        readings = self.rig.play(np.r_[shapes, ALL_ON, ALL_ON], np.r_[blocks, self._witness, control])
        if readings.values[:, -2].mean() > _CHECK_LIMIT * self._light[self._witness]:
            raise CaptureError(Cause.MASK, f"light came through the DMD's mask; {_REMEDY}")
        return Readings(readings.values[:, :-2], readings.variance[:-2])

    def _survey(self) -> Readings:
        readings = self._read_sums(self._open_up)
        self._light = readings.values.mean(axis=0)
        self._bright = self._light > max(self._noise / _CHECK_LIMIT, np.sort(self._light)[-2] / 4)
        return readings

    def _open_up(self, blocks: Ints) -> Readings:
        """Open the whole mask, and read the sums of `blocks`."""
        witness, self._witness = self._witness, None
        if not self._open.all():
            self._set_mask(self.rig.lit)
        if witness is None or self.shunned[witness]:
            return self._play_sums(blocks)
        readings = self._play_sums(np.r_[witness, blocks])
        if readings.values[:, 0].mean() > _CHECK_LIMIT * self._light[witness]:
            return Readings(readings.values[:, 1:], readings.variance[1:])
        # Either the scene has changed or the write has not landed. Writing again settles it.
        self._set_mask(self.rig.lit)
        return self._open_up(blocks)

    def _set_mask(self, cells: Bools) -> None:
        self.rig.set_mask(cells)
        self._open, self._witness = (cells == self.rig.lit).all(axis=1), None

    def _play_sums(self, blocks: Ints) -> Readings:
        return self.rig.play(np.full_like(blocks, ALL_ON), blocks)

    def _read_sums(self, read: Callable[[Ints], Readings]) -> Readings:
        """Every block's sum."""
        sums = Readings(np.zeros((len(self.rig.flat), BLOCKS)), np.zeros(BLOCKS))
        some = read(_EVERY_BLOCK[~self.shunned])
        sums.values[:, ~self.shunned], sums.variance[~self.shunned] = some.values, some.variance
        return sums
