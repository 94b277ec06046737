"""The numbers that were chosen by trial, each with its unit and reason. A bundle's own are in its manifest.

A *white pixel* is the light that one pixel of the calibration target gives, and a *sigma* is a standard deviation of
a reading's noise.
"""

from dataclasses import dataclass, field


def _tuned[Value](value: Value, unit: str, reason: str) -> Value:
    return field(default=value, metadata={"unit": unit, "reason": reason})


@dataclass(frozen=True)
class Tuning:
    """`TUNING` is the only instance."""

    # Finding targets
    unseen_grey: float = _tuned(0.45, "share of white", "The APG was trained with this in cells that get no light.")
    sure_target: float = _tuned(0.7, "probability", "Beside a large target this sure, doubt is only about its edge.")
    rim_cells: int = _tuned(3, "cells", "How far that edge reaches, where cells are released more readily.")
    large_margin: int = _tuned(2, "cells", "A large target's outline is uncertain by this much.")
    blur_width: float = _tuned(0.45, "cells", "Blends the cells' means just enough to hide their edges.")

    # Checking the mask
    mask_sigmas: float = _tuned(6, "sigmas", "Noise alone should not fail a check in days of running.")
    least_noise: float = _tuned(0.01, "white pixels", "Stands in for the noise of a rig that has none.")
    witness_open: float = _tuned(0.25, "share of its last reading", "A reopened witness may have dimmed this far.")
    slip_leak: float = _tuned(0.02, "share of the brightest block", "A mask off by one step leaks a twelfth.")
    witness_light: float = _tuned(0.25, "share of the second brightest block", "A dimmer witness shows little.")
    place_blocks: int = _tuned(8, "blocks", "Read after each frame, so that some have light where a slip would leak.")
    enough_witnesses: int = _tuned(8, "blocks", "With fewer, the same blocks would sit out again and again.")
    check_patterns: int = _tuned(60, "patterns", "The most that checks and markers add under one mask.")

    # Checking the samples
    marker_sigmas: float = _tuned(8, "sigmas", "A dark marker that reads brighter than this is out of place.")
    marker_lag: float = _tuned(0.02, "share of the step beside a marker", "What the lag filter may leave undone.")
    dark_markers: int = _tuned(9, "markers", "Averaged for the dark level, which drifts more slowly.")
    dimmest_reference: float = _tuned(0.1, "share of its calibrated level", "Dividing by less would blow noise up.")

    # Turning readings into coefficients
    reference_planes: int = _tuned(8, "planes", "Between all-on references, which a moving scene changes.")
    brief_block: int = _tuned(48, "patterns", "So few need no reference after them.")
    reference_change: float = _tuned(3, "white pixels", "More between two references, and motion spoilt the planes.")
    reference_sigmas: float = _tuned(5, "sigmas", "The allowance for noise in that test.")
    reference_noise: float = _tuned(0.6, "share of one reference's variance", "What interpolating two leaves.")
    detail_noise: float = _tuned(2.6, "ratio of variances", "A doubled, half-on reading over an all-on one.")
    chroma_noise: float = _tuned(1.45, "ratio of sigmas", "Red or blue less luma over luma, for like detectors.")

    # Noticing change
    block_change: float = _tuned(4, "white pixels", "In a block's sum between frames: a face that moves a pixel.")
    quadrant_change: float = _tuned(3, "white pixels", "In a quadrant's sum: a movement inside its block.")
    change_sigmas: float = _tuned(6, "sigmas", "The allowance for noise in those two tests.")
    restart_change: float = _tuned(0.02, "share of white", "In a block's mean within a frame: something entered.")
    restart_sigmas: float = _tuned(8, "sigmas", "Wider than between frames, for it is tested in every round.")
    drift_quorum: int = _tuned(8, "blocks", "So many that change alike within a frame show the light's drift.")
    drift_range: tuple[float, float] = _tuned((0.85, 1.15), "factors", "Light drifts no further within a frame.")
    relight_range: tuple[float, float] = _tuned((0.8, 1.25), "factors", "Beyond, old readings' noise is misjudged.")
    same_scene: float = _tuned(0.8, "correlation", "Block sums that agree less with the last are another scene.")
    scene_quorum: int = _tuned(12, "blocks", "Fewer that change are a person, not another scene.")

    # Following targets
    stickiness: float = _tuned(3, "factor on the odds", "A held cell that changes most likely shows the same target.")
    following_odds: float = _tuned(0.35, "odds", "Under a blackout the APG has only the surroundings to go by.")
    following_cells: int = _tuned(4, "cells", "How far a blackout may move with its target in one frame.")
    linger_frames: int = _tuned(2, "frames", "A blackout outlasts one frame in which the APG loses its target.")
    calm_frames: int = _tuned(20, "still frames", "Then it ends, for the APG can imagine a target under it for ever.")

    # Spending patterns
    coarse_worth: float = _tuned(4, "factor on the gain", "A coarse level also unlocks the levels above it.")
    block_patterns: int = _tuned(2, "patterns", "About what a block's references cost in a round.")
    early_markup: float = _tuned(1.2, "factor on the price", "Keeps patterns for later rounds, which know more.")
    thinking_s: float = _tuned(0.027, "seconds", "The end of a round plays for as long as the next takes to decide.")
    computing_s: float = _tuned(0.5, "seconds", "A generous allowance for the part of a frame that shows nothing.")
    upkeep_patterns: int = _tuned(400, "patterns", "A frame's sums and checks.")
    refining_share: float = _tuned(0.04, "share of the budget", "Sharpens a still scene without slowing the frames.")
    least_refining: int = _tuned(400, "patterns", "Fewer would go on references alone.")
    moving_share: float = _tuned(0.2, "share of a block's budget", "Motion spoils fine planes; they follow later.")
    sweeping_power: float = _tuned(6, "exponent", "The whole budget comes back only as nearly every block changes.")
    still_rounds: int = _tuned(2, "rounds", "One to check the quadrants, and one to refine.")
    moving_rounds: int = _tuned(4, "rounds", "What moves goes on to finer levels once it stops.")
    renewing_rounds: int = _tuned(6, "rounds", "A block that has grown old must get all of its levels back.")
    still_period_s: float = _tuned(0.1, "seconds", "More frames of a still scene would only cost processor time.")


TUNING = Tuning()
