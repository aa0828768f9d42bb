"""The index of each feature in a candidate's row."""

#: The ranker reads log(1 + x) of each column from `RANK` on.
SCORE, LOG_PROBABILITY, ANSWER_SCORE_GAP, PROBABILITY, RANK, BEST_SCORE_GAP = range(6)
#: Path statistics. Such a column plus `STATISTIC_COUNT` is the statistic over its maximum in the query.
MAX_CONFIDENCE, MAX_PRECISION, CONFIDENCE_SUM, EXPECTED_PRECISION, WALK_CONFIDENCE = range(6, 11)
SQUARED_PRECISION, PATH_COUNT, VIA_OTHER_ANCHORS, VIA_KNOWN_ANSWERS = range(11, 15)
SIMILARITY_SUM, CUBED_SIMILARITY_SUM, MAX_SIMILARITY = range(15, 18)
#: Four columns each: paths of 2, 3, 4 and more steps.
PRECISION_BY_LENGTH, WALK_BY_LENGTH = 18, 22
#: Walks from the candidate, their geometric mean with those from the anchor, and the second best rule.
REVERSE_CONFIDENCE, REVERSE_PRECISION, SYMMETRIC_PRECISION, SECOND_PRECISION = range(26, 30)
#: Three columns each, for the rules with constants: the maximum confidence, the mean, and the mean cube.
ANCHOR_CONSTANTS, CANDIDATE_CONSTANTS, STATISTIC_COUNT = 30, 33, 30
EDGE_COUNT, HAS_EDGE, EDGE_CONFIDENCE = range(66, 69)
DEGREE, POPULARITY, IS_UNUSED, OPPOSITE_DEGREE, MAX_AFFINITY, MEAN_AFFINITY = range(69, 75)
IS_ANCHOR, SELF_LINK_RATE, ANCHOR_DEGREE, ANSWER_COUNT, HAS_NO_ANSWER = range(75, 80)
FAN_OUT, FAN_IN, RELATION_SIZE, FEATURE_COUNT = range(80, 84)
