"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""

from memorybase.retrieval.score import Calibration

ENGLISH = Calibration(
    floor=0.597,
    typical=0.722,
    similarity=7.16,
    cover=4.266,
    background=-1.076,
    subject=-3.529,
    cjk=-1.0,
    log_size=-0.794,
    bias=-2.769,
)
FAST = Calibration(
    floor=0.057,
    typical=0.409,
    similarity=7.618,
    cover=5.274,
    background=-0.716,
    subject=-5.266,
    cjk=-1.0,
    log_size=-0.815,
    bias=-2.799,
)
MULTILINGUAL = Calibration(
    floor=0.051,
    typical=0.424,
    similarity=7.492,
    cover=4.794,
    background=-0.674,
    subject=-3.439,
    cjk=-1.572,
    log_size=-0.886,
    bias=-2.841,
)
