"""What the networks that find faces learn from: views of people, in ticks and on their way up the ladder."""

import numpy as np

from spid.core.geometry import Geometry
from spid.sensing.orders import MEANS
from spid_tools.train.climbs import Climb
from spid_tools.train.episodes import Episode, labels_for
from spid_tools.train.imaging import reading_noise
from spid_tools.train.people import People
from spid_tools.train.ticks import Ticks

FACE_SAMPLES = 7  # the most across a face that do not tell who it is
TYPICAL_WEIGHTS = 0.5, 0.7, 2, 4, 4
"""What the loss gives the faces for which each level from 1 is the first that is unsafe."""
_STILL_SHARE = 0.42
_SMALL_FACE_POWER = 1.8
_LARGE_FACE_SHARE = 0.15  # of the view, at which it counts half


def face_episode(people: People, geometry: Geometry, rng: np.random.Generator) -> Episode:
    """A random view, for ticks or for a finished frame."""
    view = people.view(geometry, rng, live := rng.random() > _STILL_SHARE)
    labels, weights = labels_for(view.faces, FACE_SAMPLES, geometry)
    # Most heads in a room are small, and a large face's many cells would drown them.
    weights = weights**_SMALL_FACE_POWER / (1 + labels[MEANS].mean() / _LARGE_FACE_SHARE)
    weights *= ~geometry.cells_under(view.unsure[:, :4].clip(0).astype(int)) | (labels[-1] > 0)
    if live:
        return Ticks(view, (labels, weights), geometry, rng)
    return Climb(view.picture, view.faces[:, :4], (labels, weights), reading_noise(rng) * view.noise, geometry, rng)
