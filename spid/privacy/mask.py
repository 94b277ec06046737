"""Shows patterns only under a mask that has just been seen to work.

Nothing reads the DMD's mask back, so every check is optical. All of them light whole blocks, which is no finer than
what each frame measures before it knows anything.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import CaptureError, Cause, ReadingsError
from spid.core.rig import ALL_ON, Pending, Readings, Rig, Run, Shown
from spid.core.tuning import TUNING

_REMEDY = "power-cycle the board, and update its ALP library if that does not help"


def _sums(blocks: Ints) -> Run:
    return np.full_like(blocks, ALL_ON), blocks


class MaskGuard:
    """The gate's hands on the rig.

    With each new mask, one bright block that was open is closed. That *witness* must read dark before any pattern
    that relies on the mask, and again after them. This catches a mask that has failed open, one that has not landed
    yet, and mostly one that has slipped, which uncovers a strip of the witness. `check_place` makes sure of the last.

    Attributes:
        proved: Whether the last proof passed. It cannot in the dark.
        avoided: The blocks that no check lights.
    """

    def __init__(self, rig: Rig, keeps_readings: bool = False) -> None:
        self.rig = rig
        self._shown: list[Shown] | None = [] if keeps_readings else None
        self._cells = rig.unzoned
        self.proved = False
        self._blocks = np.arange(rig.geometry.blocks)
        self._rows, self._columns = np.divmod(self._blocks, rig.geometry.columns)
        self._chequer = (self._rows + self._columns) % 2 == 0
        self._none = np.zeros(len(self._blocks), bool)
        self.avoided = self._bright = self._none
        self._open = self._none  # wholly open under the mask in force
        self._proved_at = 0.0
        self._witness: int | None = None
        self._light: Floats = np.zeros(len(self._blocks))

    def can_mask(self) -> bool:
        """False while the scene is too dark to check a mask. Only wholly open blocks may then be shown."""
        return self.proved and bool(self._bright.sum() >= 2)

    def _noise(self) -> float:
        return TUNING.mask_sigmas * max(self.rig.dark_noise, TUNING.least_noise)

    def _leak_limit(self) -> float:
        return max(self._noise(), TUNING.slip_leak * float(self._light.max()))

    def avoid(self, blocks: Bools) -> None:
        """From now on no check lights these blocks, whose sums read as 0."""
        self.avoided, self._light, self._bright = blocks, self._light * ~blocks, self._bright & ~blocks

    def prove_if_due(self, interval_s: float) -> None:
        """Prove the mask, unless that has been done within this time."""
        if not self.proved or self.rig.clock.now() - self._proved_at >= interval_s:
            self.prove()
            self._proved_at = self.rig.clock.now()

    def prove(self) -> None:
        """The full self-test: dark when masked, lit when not, and in the right place. It sets `proved`."""
        self.proved = False
        for _ in range(2):  # with no witness yet, a write that is slow to land would pass for a dark scene
            self._set_mask(self.rig.unzoned)
        self.survey()
        if self._bright.sum() < 2:
            return
        # A flipped or transposed mask can leave a chequer as it is, but not the irregular one.
        for opened in (self._none, self._chequer, self._blocks**2 % 67 % 2 == 0):
            self._set_mask(self.rig.unzoned & opened[:, None])
            light = self._read_sums(self._play_sums).values.mean(axis=0)
            if light[~opened].max() > self._leak_limit():
                what = "is in the wrong place" if opened.any() else "does not switch the mirrors off"
                raise ReadingsError(Cause.MASK, f"the DMD's mask {what}; {_REMEDY}")
            if light[opened].sum() < self._light[opened].sum() / 2 - len(light) * self._noise():
                raise ReadingsError(Cause.MASK, f"the DMD's mask does not let light through; {_REMEDY}")
        self._witness = int(np.where(self._open, 0, self._light).argmax())
        self.proved = True

    def check_place(self) -> None:
        """End a frame: under a chequered mask that has slipped in any direction, the closed blocks leak.

        An open block is then read several times in a row, which shows whether the light has begun to flicker.
        """
        if not self.can_mask():
            return
        closed = self._chequer == self._chequer[self._light.argmax()]
        brightest = np.argsort(-self._light * closed, kind="stable")[: TUNING.place_blocks]
        brightest = brightest[(self._light * closed)[brightest] > 0]
        self._set_mask(self.rig.unzoned & ~closed[:, None])
        self._witness = int(brightest[0])
        lit = int((self._light * self._open).argmax())
        readings = self._play_sums(np.append(brightest, [lit] * self.rig.probe_patterns))
        self._expect_dark(readings[: len(brightest)])
        self.rig.check_flicker(readings[len(brightest) :], lit)

    def survey(self) -> Readings:
        """Read every block's sum, which also tells the blocks that are bright enough to be witnesses."""
        readings = self._read_sums(self._open_up)
        self.note_light(readings, ~self._none)
        return readings

    def note_light(self, sums: Readings, seen: Bools) -> None:
        """Take in the latest sums of the `seen` blocks.

        Raises:
            CaptureError: If the exposure does not suit them, or no APG could judge in this light.
        """
        self.rig.meter(sums, seen & ~self.avoided)
        self._light = np.where(seen, sums.values.mean(axis=0), self._light) * ~self.avoided
        self._bright = self._light > max(
            self._noise() / TUNING.witness_open, TUNING.witness_light * np.sort(self._light)[-2]
        )
        if self._light.max() ** 2 < TUNING.faintest_block**2 * sums.variance.max():
            raise ReadingsError(Cause.LIGHT, "there is too little light; light the scene, or open the lens")

    def take_readings(self) -> list[Shown]:
        """If it keeps them, those since the last call."""
        shown, self._shown = self._shown or [], None if self._shown is None else []
        return shown

    def relight(self, factor: float) -> None:
        """The exposure has changed the readings by this factor."""
        self._light = self._light * factor

    def flash(self, on: Bools, blocks: Ints) -> Floats:
        """As `Rig.flash`, under an open mask."""
        self._ensure_open()
        return self.rig.flash(on, blocks)

    def sitting_out(self, cells: Bools, patterns: Ints, urgent: Bools | bool = False) -> Bools:
        """`[block]`: the one, if any, whose `patterns` should wait so that it can be the witness. It saves a mask.

        It is none of the `urgent` blocks.
        """
        if self._bright.sum() < TUNING.enough_witnesses or self._needs_no_mask(cells, patterns):
            return self._none
        witness = self._choose_witness(patterns + (patterns > 0) * urgent * patterns.max())
        return np.asarray((witness == self._blocks) & np.logical_not(urgent))

    def show(self, cells: Bools, shapes: Ints, blocks: Ints) -> Readings:
        """Show each shape on its block, with only `cells`, `[block, cell]`, open."""
        return self.start(cells, shapes, blocks, len(shapes))[0]()

    def start(
        self, cells: Bools, shapes: Ints, blocks: Ints, cut: int, harmless: Bools | bool = False
    ) -> tuple[Pending, Pending]:
        """As `show`, with the readings before and after pattern `cut` apart. Both must be waited for.

        `harmless` blocks are those on which the patterns would be safe with no mask at all.
        """
        patterns = np.bincount(blocks, minlength=len(self._blocks))
        if not self.can_mask() and not self._needs_no_mask(cells, patterns):
            self._open_up(self._blocks[:0])  # the light has gone since the last mask was written
        if self._needs_no_mask(cells, patterns):
            return self._start_witnessed(shapes, blocks, cut)
        if not self.can_mask():
            raise CaptureError(Cause.LIGHT, "the scene is too dark to check the mask; add light")
        witness = self._choose_witness(patterns)
        if not patterns[witness]:
            self._close(witness, cells & (patterns > 0)[:, None])
            return self._start_checked(shapes, blocks, cut, harmless)
        own = blocks == witness
        self._close(witness, cells & ((patterns > 0) & (witness != self._blocks))[:, None])
        first = self._start_checked(shapes[~own], blocks[~own], int((~own).sum()), harmless)[0]()
        readings = first.interleaved(self.show(cells, shapes[own], blocks[own]), own)
        return lambda: readings[:cut], lambda: readings[cut:]

    def show_unmasked(self, wholes: Ints) -> Readings:
        """Show patterns that span the picture, and are safe as they are. The first serves as the control too."""
        self._ensure_open()
        return self.rig.start([(wholes, np.zeros_like(wholes))], (int(wholes[0]), 0))[0]()

    def _needs_no_mask(self, cells: Bools, patterns: Ints) -> bool:
        return bool(((cells == self.rig.unzoned).all(axis=1) & self._open)[patterns > 0].all())

    def _choose_witness(self, patterns: Ints) -> int:
        """Of the bright blocks that are open, that with the fewest patterns, and then the most light."""
        eligible = self._bright & ((patterns == 0) | (np.count_nonzero(patterns) > 1))
        if not (eligible & self._open).any():
            self._open_up(self._blocks[:0])
        return int(np.where(eligible & self._open, self._light / self._light.max() - patterns, -np.inf).argmax())

    def _close(self, witness: int, cells: Bools) -> None:
        # An idle block is left open to be the next witness. Only the control falls on it.
        spare = np.where(self._bright & ~cells.any(axis=1) & (witness != self._blocks), self._light, 0)
        cells[spare.argmax()] |= self.rig.unzoned[spare.argmax()] & spare.any()
        # So are the witness's idle neighbours, whose edges a slip would move onto it. No pattern falls on them.
        steps = np.abs(self._rows - self._rows[witness]) + np.abs(self._columns - self._columns[witness])
        beside = (steps == 1) & ~cells.any(axis=1)
        self._set_mask(cells | (self.rig.unzoned & beside[:, None]))
        self._open, self._witness = self._open & ~beside, witness

    def _start_checked(self, shapes: Ints, blocks: Ints, cut: int, harmless: Bools | bool) -> tuple[Pending, Pending]:
        """What does not rely on the mask plays while the witness's first reading is on its way."""
        witness = self._witness
        assert witness is not None
        if not (waiting := ~(self._open | harmless)[blocks]).any():
            return self._start_witnessed(shapes, blocks, cut, first_too=True)
        waiting |= np.arange(len(blocks)) >= cut
        check, early = self._queue(_sums(np.array([witness])), (shapes[~waiting], blocks[~waiting]))
        self._check(check)
        lead, rest = self._start_witnessed(shapes[waiting], blocks[waiting], int(waiting[:cut].sum()))
        return lambda: early().interleaved(lead(), waiting[:cut]), rest

    def _start_witnessed(
        self, shapes: Ints, blocks: Ints, cut: int, first_too: bool = False
    ) -> tuple[Pending, Pending]:
        """Queue the patterns, and after them the witness if the mask in force has one; before them `first_too`."""
        runs = [(shapes[:cut], blocks[:cut]), (shapes[cut:], blocks[cut:])]
        last, witness = int(cut < len(shapes)), self._witness
        if witness is not None:
            runs[last] = np.append(runs[last][0], ALL_ON), np.append(runs[last][1], witness)
        check, *pending = self._queue(_sums(np.array([witness] * first_too, int)), *runs)
        if witness is not None:
            pending[last] = partial(self._check, pending[last])
        if first_too:
            self._check(check)
        return pending[0], pending[1]

    def _check(self, pending: Pending) -> Readings:
        """A run's readings, but for the last, which is a witness's."""
        readings = pending()
        self._expect_dark(readings[-1:])
        return readings[:-1]

    def _expect_dark(self, readings: Readings) -> None:
        if readings.values.mean(axis=0).max() > self._leak_limit():
            raise ReadingsError(Cause.MASK, f"light came through the DMD's mask; if that goes on, {_REMEDY}")

    def _queue(self, *runs: Run) -> list[Pending]:
        light = self._light * self._open
        pending = self.rig.start(runs, (ALL_ON, int(light.argmax())) if light.max() > 0 else None)
        if self._shown is not None:
            self._shown += [Shown(run, self._cells, own) for run, own in zip(runs, pending, strict=True)]
        return pending

    def _open_up(self, blocks: Ints) -> Readings:
        """Open the whole mask, and read the sums of `blocks`."""
        witness, self._witness = self._witness, None
        self._ensure_open()
        if witness is None or self.avoided[witness]:
            return self._play_sums(blocks)
        readings = self._play_sums(np.append(witness, blocks))
        if readings.values[:, 0].mean() > TUNING.witness_open * self._light[witness]:
            return readings[1:]
        # Either the scene has changed or the write has not landed. Writing again settles it.
        self._set_mask(self.rig.unzoned)
        return self._open_up(blocks)

    def _ensure_open(self) -> None:
        if not self._open.all():
            self._set_mask(self.rig.unzoned)

    def _set_mask(self, cells: Bools) -> None:
        self.rig.set_mask(cells)
        self._cells = cells
        self._open, self._witness = (cells == self.rig.unzoned).all(axis=1), None

    def _play_sums(self, blocks: Ints) -> Readings:
        return self._queue(_sums(blocks))[0]()

    def _read_sums(self, read: Callable[[Ints], Readings]) -> Readings:
        """Every block's sum."""
        sums = Readings(np.zeros((len(self.rig.flat), len(self._blocks))), np.zeros(len(self._blocks)))
        some = read(self._blocks[~self.avoided])
        sums.values[:, ~self.avoided], sums.variance[~self.avoided] = some.values, some.variance
        return sums
