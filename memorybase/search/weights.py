"""The weights of the scores and signals. `python -m benchmarks.fit_score` writes this file."""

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
    similarity=7.576,
    cover=5.222,
    background=-0.655,
    subject=-5.314,
    cjk=-1.0,
    log_size=-0.815,
    bias=-2.719,
    strict=[4.083, 2.529, -2.286, -1.724, -1.0, -0.267, -2.772],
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
RANKING = {
    "vector": 3.18,
    "turn_vector": 1.49,
    "distinct": 1.9,
    "keyword": 2.53,
    "turn_keyword": 3.84,
    "cover": 1.31,
    "nearby_words": 4.86,
    "answer": 1.97,
    "next_turn": 0.78,
    "episode": 6.54,
    "shared_names": 2.01,
    "subject": 0.78,
    "turn_subject": 1.4,
    "period": 4.33,
    "time_asked": 1.67,
    "time_told": 0.88,
}
ANSWER = [0.59, 0.45, 3.43, -0.26, -0.98, -0.45]
