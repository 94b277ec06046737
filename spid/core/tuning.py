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
    halo_cells: int = _tuned(7, "cells", "How far a faint doubt spreads from it.")
    large_margin: int = _tuned(2, "cells", "A large target's outline is uncertain by this much.")
    found_reach: int = _tuned(3, "cells", "How far from its sharp part a face that the last check finds may reach.")
    blur_width: float = _tuned(0.45, "cells", "Blends the cells' means just enough to hide their edges.")
    oval_size: float = _tuned(0.9, "share of a patch's sides", "A track's box is larger than the head in it.")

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
    dimmest_reference: float = _tuned(0.005, "share of its calibrated level", "Dividing by less would blow noise up.")

    # Following the light
    faintest_block: float = _tuned(100, "sigmas", "With no block brighter, noise hides a face from the APGs.")
    usual_light: tuple[float, float] = _tuned(
        (0.45, 1.1), "shares of white", "The other numbers were chosen with the brightest block in this range."
    )
    aimed_light: float = _tuned(0.8, "share of white", "For the brightest part, with room for the light to grow.")
    room_share: float = _tuned(0.8, "share of the view", "What is brighter than so much may be a window or a lamp.")
    room_light: float = _tuned(0.45, "share of white", "No window dims the rest of the room further.")
    exposure_step: float = _tuned(1.4, "factor", "A smaller change of exposure is not worth making.")
    exposure_leaps: tuple[float, float] = _tuned((2, 3), "factors", "A photo, or a tick, further out starts again.")
    exposure_s: float = _tuned(0.5, "seconds", "Someone who passes a lamp changes the light for less.")
    exposure_noise: float = _tuned(2.2, "factor", "Noise may outgrow calibration's aim so far before patterns slow.")
    headroom: float = _tuned(1.15, "factor", "Above the brightest reading, for drift and for what comes into view.")
    flicker_probe_s: float = _tuned(0.0014, "seconds", "Mains flicker of 2% shows in this, at most of its phases.")
    least_flicker: float = _tuned(0.003, "share of the light", "Less is lost in a bright rig's noise.")
    pilots_per_period: int = _tuned(20, "readings", "Enough to follow a rectified sine to a thousandth.")

    # Turning readings into coefficients
    reference_planes: int = _tuned(8, "planes", "Between all-on references, which a moving scene changes.")
    brief_block: int = _tuned(48, "patterns", "In a photo, so few need no reference after them.")
    reference_change: float = _tuned(3, "white pixels", "More between two references, and motion spoilt the planes.")
    reference_sigmas: float = _tuned(5, "sigmas", "The allowance for noise in that test.")
    reference_noise: float = _tuned(0.6, "share of one reference's variance", "What interpolating two leaves.")
    detail_noise: float = _tuned(2.6, "ratio of variances", "A doubled, half-on reading over an all-on one.")
    chroma_noise: float = _tuned(1.45, "ratio of sigmas", "Red or blue less luma over luma, for like detectors.")

    # Noticing change
    block_stir: float = _tuned(
        1.5, "white pixels", "In a block's sum: worth a look, which costs little if it is noise."
    )
    stir_sigmas: float = _tuned(2.5, "sigmas", "The allowance for noise in that test.")
    block_change: float = _tuned(4, "white pixels", "In a block's sum between frames: a face that moves a pixel.")
    change_sigmas: float = _tuned(6, "sigmas", "The allowance for noise in that test, which lifts ceilings.")
    upheaval: float = _tuned(0.04, "share of white", "In a block's mean in one tick: something else may be there.")
    cell_sigmas: float = _tuned(3.8, "sigmas", "In a cell's planes. A false alarm costs it a little of its weight.")
    least_change: float = _tuned(0.001, "variance of plane 0", "A grey level: what lag, drift and flicker leave.")
    hue_weight: float = _tuned(0.15, "factor on the square", "So that a hue's noise seldom passes for change.")
    movement: float = _tuned(0.05, "variance of plane 0", "Seven grey levels in a cell's mean are not a shadow's edge.")
    replacement: float = _tuned(0.15, "variance of plane 0", "Beyond, a cell's old detail does more harm than good.")
    faintest_memory: float = _tuned(0.03, "variance", "The reconstructor was not trained on noisier coefficients.")
    most_stale: float = _tuned(1, "variance of plane 0", "So that strong edges do not take a whole burst.")
    spreading: tuple[float, ...] = _tuned((1, 0.5, 0.1), "shares, by distance in cells", "Where a change goes next.")
    persistence: float = _tuned(0.3, "share", "A cell that matches once may be between two edges of what moves.")
    fading: float = _tuned(0.6, "share a tick", "What has stopped is checked less and less.")
    ageing: float = _tuned(1e-4, "variance of plane 0 a tick", "So that a change that keeps a block's sum is found.")
    explained: float = _tuned(2, "factor", "A block's sum tells nothing new until it changes more than expected.")
    stirred_cells: int = _tuned(8, "cells", "Among about so many an unexpected change in a sum is shared.")
    restart_change: float = _tuned(0.02, "share of white", "In a block's mean within a frame: something entered.")
    restart_sigmas: float = _tuned(8, "sigmas", "Wider than between frames, for it is tested in every round.")
    drift_quorum: int = _tuned(8, "blocks", "So many that change alike within a frame show the light's drift.")
    drift_range: tuple[float, float] = _tuned((0.85, 1.15), "factors", "Light drifts no further within a frame.")
    relight_range: tuple[float, float] = _tuned((0.5, 2), "factors", "Beyond, the shadows have changed too.")
    relight_scatter: float = _tuned(0.03, "share", "Blocks that differ by more have not just been relit.")
    same_scene: float = _tuned(0.8, "correlation", "Block sums that agree less with the last are another scene.")
    scene_share: float = _tuned(0.6, "share of the blocks", "Fewer that change are a person, not another scene.")
    scene_quorum: int = _tuned(12, "blocks", "Fewer that change say too little about the scene.")

    # Remembering the room
    room_match: float = _tuned(0.01, "variance of plane 0", "Three grey levels from the room are still the room.")
    longest_tenure: int = _tuned(90, "ticks", "A chair that has been moved becomes the room after so many.")
    shortest_life: float = _tuned(0.6, "share of video.max_age_s", "Planes expire in turn, from here on.")
    renewal_share: float = _tuned(0.1, "share of video.max_age_s", "So long before it expires, a plane is renewed.")
    computing_s: float = _tuned(0.5, "seconds", "A generous allowance for the time until a tick is published.")

    # Limits in a tick
    moving_ticks: int = _tuned(3, "ticks", "A thing keeps its level through a pause of so many.")
    moving_reach: int = _tuned(2, "cells", "How far a thing goes in a tick.")
    moving_level: int = _tuned(4, "level", "No burst can afford finer planes for what moves.")
    wide_blocks: int = _tuned(6, "blocks in nine", "So many that change from nowhere may be one face.")
    first_ticks: int = _tuned(14, "ticks", "In which a new scene has climbed, and its holds have become ceilings.")
    ceiling_frames: int = _tuned(8, "frames", "As many decisions as a finished frame gives a doubt to clear.")

    # Following targets
    stickiness: float = _tuned(3, "factor on the odds", "A held cell that changes most likely shows the same target.")
    foreground_scale: float = _tuned(0.28, "share of the mean", "The APG was trained with differences on this scale.")
    new_chances: tuple[float, ...] = _tuned(
        (0.95, 0.85, 0.7, 0.5, 0.5), "probabilities, by safe level", "Start a track. A large one is hard to disprove."
    )
    following_chance: float = _tuned(0.25, "probability", "In the dark the APG has only the surroundings to go by.")
    patch_share: float = _tuned(0.4, "share of the likeliest cell's chance", "Where a target's patch ends.")
    box_growth: tuple[float, ...] = _tuned(
        (0.15, 0.15, 0.15, 0.1, 0.1),
        "shares of the size a side, by safe level",
        "A large face's rim tells who it is too.",
    )
    stray_cells: int = _tuned(2, "cells", "So few that change around a target are noise, or a move that has ended.")
    least_box: float = _tuned(1.99, "cells", "One row of cells is a bar over the eyes, and leaves a face to be seen.")
    speed_margin: float = _tuned(0.15, "share of a frame's step", "How far off the next place may be.")
    lag: float = _tuned(0.35, "frames", "Half of how far a sighting can be behind, for parts of a picture are older.")
    guard_cells: int = _tuned(1, "cells", "Around a moving target, nothing is measured more finely than it may be.")
    track_reach: float = _tuned(2.5, "cells", "Beyond its own box, how far a target may be from where it was expected.")
    velocity_gain: float = _tuned(0.5, "share of the error", "Follows a fall, without the jitter of the APG's answer.")
    size_gain: float = _tuned(0.3, "share of the error", "Sizes change slowly, and one answer is rough.")
    dark_shrinking: float = _tuned(
        0.1, "share of that gain", "In the dark the APG takes a face for smaller than it is."
    )
    dark_error: float = _tuned(0.25, "share of the size", "How far off the box of a large target that moves often is.")
    jump: float = _tuned(1.5, "sizes of a target", "How far beyond its box it may have gone in a fall.")
    landing_odds: float = _tuned(10, "factor on the odds", "What comes from nowhere beside a target is often that.")
    upset_ring: float = _tuned(
        0.15, "share of the cells around", "Where fewer change, a hand has moved and not the head."
    )
    lone_head: float = _tuned(2.5, "boxes", "Where more change, a body has moved, by which the APG finds the head.")
    landing_ticks: int = _tuned(4, "ticks", "Until what has landed has earned the detail by which to judge it.")
    coasting: float = _tuned(0.5, "share of the velocity", "A target that is not found has most often slowed down.")
    track_looks: int = _tuned(12, "still frames", "Enough to see a false target's surroundings, and so to drop it.")
    moving_look: int = _tuned(4, "still frames", "Each look at a new offset tells more, so it costs more.")
    track_checks: int = _tuned(4, "looks", "Enough to drop a false track.")
    track_upsets: int = _tuned(3, "changes of scene", "Or a camera that shakes would go on looking at its targets.")
    check_frames: int = _tuned(2, "frames", "In the dark between two checks, so that a brief doubt takes only one.")
    sure_in_the_dark: float = _tuned(0.7, "probability", "Below, a dark track is worth one of its checks.")
    blinding: float = _tuned(0.85, "share of the view", "More darkness leaves too little by which to see a change.")
    deserted: float = _tuned(0.95, "share of the cells around", "Where so many show the room, nobody is in the dark.")
    fresh_frames: int = _tuned(2, "frames", "Until a cell that comes out of the dark has had its own mean measured.")
    missed_frames: int = _tuned(2, "frames", "A track outlasts so many in which the APG loses it.")
    forgotten_frames: int = _tuned(7, "frames", "Until then a track that is found again gets no new looks.")
    calm_frames: int = _tuned(12, "still frames", "After so many, nothing that is held can be released or moved.")

    # Spending patterns
    coarse_worth: float = _tuned(4, "factor on the gain", "A coarse level also unlocks the levels above it.")
    block_patterns: int = _tuned(2, "patterns", "About what a block's references cost in a round.")
    early_markup: float = _tuned(1.2, "factor on the price", "Keeps patterns for later rounds, which know more.")
    thinking_s: float = _tuned(0.027, "seconds", "The end of a round plays for as long as the next takes to decide.")
    opening_s: float = _tuned(0.019, "seconds", "Whole blocks play for as long as the look takes to work out.")
    burst_s: float = _tuned(0.025, "seconds", "What the rest leaves of a tick, at eight or nine a second.")
    deciding_s: float = _tuned(0.027, "seconds", "The end of a burst plays for as long as its tick takes to decide.")
    planner_ticks: int = _tuned(8, "ticks", "Between the planner's answers, which matter only where all is still.")
    least_burst: int = _tuned(400, "patterns", "With fewer, a slow rig would spend a tick on its sums and checks.")
    refining_worth: float = _tuned(0.5, "factor on the gain", "People come before the room.")
    still_period_s: float = _tuned(0.1, "seconds", "More frames of a still scene would only cost processor time.")
    burst_outlook: float = _tuned(1.2, "factor on the budget", "Parts of blocks are cheaper than whole ones.")


TUNING = Tuning()
