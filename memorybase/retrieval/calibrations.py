"""The fitted weights of the built-in profiles."""

from memorybase.retrieval.score import Calibration

ENGLISH = Calibration(floor=0.63, cosine=16.57, cover=4.084, margin=33.94, log_size=-1.030, bias=-11.576)
FAST = Calibration(floor=0.05, cosine=3.70, cover=5.599, margin=16.13, log_size=-1.006, bias=-2.350)
MULTILINGUAL = FAST
