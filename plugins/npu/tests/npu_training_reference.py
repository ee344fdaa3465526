"""Top-k and top-p filtering, one logit at a time."""

import math


def top_k_top_p(row, p, k):
    row = list(row)
    if k is not None and 0 < k < len(row):
        least = sorted(row)[-k]
        row = [value if value >= least else -math.inf for value in row]
    if p is not None:
        total, running = sum(map(math.exp, row)), 0.0
        for place in sorted(range(len(row)), key=row.__getitem__)[:-1]:
            running += math.exp(row[place]) / total
            if running <= 1 - p:
                row[place] = -math.inf
    return row
