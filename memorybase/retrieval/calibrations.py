"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""

from memorybase.retrieval.score import Calibration

ENGLISH = Calibration(
    floor=0.597,
    typical=0.722,
    similarity=7.162,
    cover=4.252,
    background=-1.072,
    subject=-3.522,
    cjk=-1.0,
    log_size=-0.794,
    bias=-2.77,
)
FAST = Calibration(
    floor=0.057,
    typical=0.409,
    similarity=7.65,
    cover=5.234,
    background=-0.749,
    subject=-5.272,
    cjk=-1.0,
    log_size=-0.817,
    bias=-2.811,
)
MULTILINGUAL = Calibration(
    floor=0.051,
    typical=0.424,
    similarity=7.479,
    cover=4.768,
    background=-0.671,
    subject=-3.419,
    cjk=-1.567,
    log_size=-0.885,
    bias=-2.836,
)
