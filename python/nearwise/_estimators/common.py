"""The state that the classifiers share."""

from sklearn.base import BaseEstimator

from nearwise._search.similarity import as_similarity
from nearwise._validation.state import Field, is_numbering

CLASSES = Field("biufSUOMm", "c")
LABELS = Field("i", "n", holds=lambda self: is_numbering(self._labels, len(self.classes_)))
# as_similarity refuses what is no learner, or is not fitted.
LEARNER = Field(BaseEstimator, holds=lambda self: as_similarity(self.learner_))
