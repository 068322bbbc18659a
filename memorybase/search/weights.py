"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""

from memorybase.search.score import Calibration

ENGLISH = Calibration(
    floor=0.597,
    typical=0.722,
    similarity=7.138,
    cover=4.227,
    background=-0.943,
    subject=-3.588,
    cjk=-1.0,
    log_size=-0.799,
    bias=-2.683,
)
FAST = Calibration(
    floor=0.057,
    typical=0.409,
    similarity=7.611,
    cover=5.213,
    background=-0.647,
    subject=-5.32,
    cjk=-1.0,
    log_size=-0.82,
    bias=-2.722,
)
MULTILINGUAL = Calibration(
    floor=0.051,
    typical=0.424,
    similarity=7.459,
    cover=4.749,
    background=-0.579,
    subject=-3.483,
    cjk=-1.624,
    log_size=-0.887,
    bias=-2.765,
)
