import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spid.privacy.frame_limits import finest_levels


def released(wanted, unknown, risks):
    """Those of four members that may be measured apart."""
    if len(unknown - wanted) == 1 and wanted & unknown:
        return wanted - {max(wanted & unknown, key=risks.__getitem__)}
    return wanted


def plain_limits(levels, usable, risk, shown):
    """One block's limits, by a plain reading of the rules."""
    safe, quadrants = (risk < 1).sum(axis=1), [[c for c in range(4 * q, 4 * q + 4) if usable[c]] for q in range(4)]
    risks = [max((risk[c, int(len(own) == 1)] for c in own), default=0) for own in quadrants]
    rising = {q for q, own in enumerate(quadrants) if own and levels[own[0]] == 0 and risks[q] < 1}
    for known in (levels, np.maximum(levels, shown)):
        rising = released(rising, {q for q, own in enumerate(quadrants) if any(known[own] == 0)}, risks)
    limits = np.zeros(16, int)
    for q, own in enumerate(quadrants):
        means = {c for c in own if levels[c] == 1 and safe[c] >= 2}
        for known in (levels, np.maximum(levels, shown)):
            means = released(means, {c for c in own if known[c] < 2}, risk[:, 1])
        for c in own:
            limits[c] = min(levels[c] + (q in rising if levels[c] == 0 else c in means or levels[c] > 1), safe[c])
    return limits


@given(st.integers(0, 2**32))
def test_the_limits_agree_with_a_plain_reading_of_the_rules(seed):
    rng, shape = np.random.default_rng(seed), (40, 16)

    def some_levels():
        return (rng.random((40, 4)) < 0.5).repeat(4, axis=1) * rng.choice([1, 1, 1, 1, 2, 3, 4, 5], shape)

    levels, shown, usable = some_levels(), some_levels(), rng.random(shape) < rng.uniform(0.4, 2, (40, 1))
    risk = np.maximum.accumulate(rng.random((*shape, 5)) * 1.1, axis=-1)
    risk[rng.random(shape) < 0.02] = 1
    for given_shown, meant in ((shown, shown), (None, levels)):
        expected = list(map(plain_limits, levels, usable, risk, meant, strict=True))
        assert np.array_equal(finest_levels(levels, usable, risk, given_shown), expected)
