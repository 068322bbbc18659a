"""The weights of the built-in profiles. `python -m benchmarks.fit_score` writes this file."""

from memorybase.retrieval.score import Calibration

ENGLISH = Calibration(
    floor=0.597,
    typical=0.722,
    similarity=7.169,
    cover=4.271,
    background=-1.203,
    subject=-3.49,
    cjk=-1.0,
    log_size=-0.796,
    bias=-2.771,
)
FAST = Calibration(
    floor=0.057,
    typical=0.409,
    similarity=7.693,
    cover=5.24,
    background=-0.869,
    subject=-5.302,
    cjk=-1.0,
    log_size=-0.815,
    bias=-2.838,
)
MULTILINGUAL = Calibration(
    floor=0.051,
    typical=0.424,
    similarity=7.492,
    cover=4.816,
    background=-0.757,
    subject=-3.416,
    cjk=-1.573,
    log_size=-0.889,
    bias=-2.832,
)
