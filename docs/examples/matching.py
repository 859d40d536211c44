"""
Match two tables
================

`Matcher` links the rows of two tables that stand for the same thing, and gives each link a
probability. Here it links two lists of addresses, one of which has typing errors.
"""

# %%
# Two lists
# ---------
# The addresses are synthetic. Each list has 1,000, and 700 are in both.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import precision_recall_curve

import nearwise as nw

random = np.random.default_rng(0)
parts = [
    range(1, 200),
    ["Mill", "Church", "Station", "Orchard", "Bridge", "Castle", "Meadow", "Harbour"],
    ["Road", "Lane", "Street", "Close"],
    ["Ashby", "Denton", "Fairford", "Kirkwall", "Oakham", "Selby"],
]
drawn = ("{} {} {}, {}".format(*(random.choice(part) for part in parts)) for _ in range(1500))
addresses = list(dict.fromkeys(drawn))[:1300]


def mistype(text: str) -> str:
    return "".join(letter for letter in text.upper() if random.random() > 0.08)


ours, theirs = [mistype(text) for text in addresses[:1000]], addresses[300:]
partner = np.arange(1000) - 300  # negative for a row of ours that has no match

# %%
# Fit on the rows that were checked
# ---------------------------------
# Suppose that every third row of ours has been looked up. Those with no match are given too.

letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3)).fit(ours + theirs)
A, B = letters.transform(ours), letters.transform(theirs)
is_checked = np.arange(1000) % 3 == 0
matches = [(at, row) for at, row in enumerate(partner[is_checked]) if row >= 0]

matcher = nw.Matcher().fit(A[is_checked], B, matches)
links = matcher.predict(A, B)
links = links[~is_checked[links[:, 0]]]
probabilities = matcher.predict_proba(A, B)
for a, b in links[::90]:
    verdict = "right" if partner[a] == b else "wrong"
    print(f"{ours[a]:<28} {theirs[b]:<28} {probabilities[a, b]:.2f}  {verdict}")

n_right = np.sum(partner[links[:, 0]] == links[:, 1])
n_matches = np.sum(partner[~is_checked] >= 0)
print(f"\nother rows: precision {n_right / len(links):.0%}, recall {n_right / n_matches:.0%}")

# %%
# Beside a threshold on the cosine
# --------------------------------
# A probability also depends on the candidate's rivals in both tables. Each curve takes a row's best
# candidate by that score, and varies the threshold.

_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for name, scores in {"cosine": A @ B.T, "Matcher": probabilities}.items():
    scores = scores.toarray()[~is_checked]
    is_right = scores.argmax(axis=1) == partner[~is_checked]
    precision, recall, _ = precision_recall_curve(is_right, scores.max(axis=1))
    ax.plot(recall * is_right.sum() / n_matches, precision, label=name)
ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1))
ax.legend(loc="lower left")
plt.show()
