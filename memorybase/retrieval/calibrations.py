"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""

from memorybase.retrieval.score import Calibration

ENGLISH = Calibration(
    floor=0.597,
    typical=0.722,
    similarity=7.142,
    cover=4.252,
    background=-1.058,
    subject=-3.506,
    cjk=-1.0,
    log_size=-0.792,
    bias=-2.762,
)
FAST = Calibration(
    floor=0.057,
    typical=0.409,
    similarity=7.646,
    cover=5.239,
    background=-0.749,
    subject=-5.267,
    cjk=-1.0,
    log_size=-0.817,
    bias=-2.81,
)
MULTILINGUAL = Calibration(
    floor=0.051,
    typical=0.424,
    similarity=7.465,
    cover=4.787,
    background=-0.663,
    subject=-3.408,
    cjk=-1.565,
    log_size=-0.884,
    bias=-2.83,
)
