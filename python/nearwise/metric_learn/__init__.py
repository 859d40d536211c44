"""The classes of metric-learn 0.7, run by nearwise's learners.

Write `from nearwise import metric_learn` in place of `import metric_learn`. The manual's page on
migrating lists what differs. The parameters and their defaults are that library's, and may be given
by position.

Every class takes a `preprocessor`: a table, or a function from a vector of ids to their points.
With one, ids may stand wherever points are expected.
"""

from nearwise.metric_learn import constraints, exceptions
from nearwise.metric_learn.constraints import Constraints
from nearwise.metric_learn.covariance import Covariance
from nearwise.metric_learn.itml import ITML, ITML_Supervised
from nearwise.metric_learn.lfda import LFDA
from nearwise.metric_learn.lmnn import LMNN
from nearwise.metric_learn.lsml import LSML, LSML_Supervised
from nearwise.metric_learn.mlkr import MLKR
from nearwise.metric_learn.mmc import MMC, MMC_Supervised
from nearwise.metric_learn.nca import NCA
from nearwise.metric_learn.rca import RCA, RCA_Supervised
from nearwise.metric_learn.scml import SCML, SCML_Supervised
from nearwise.metric_learn.sdml import SDML, SDML_Supervised

#: The release whose interface this is, for programs that check it.
__version__ = "0.7.0"

__all__ = [
    "ITML",
    "LFDA",
    "LMNN",
    "LSML",
    "MLKR",
    "MMC",
    "NCA",
    "RCA",
    "SCML",
    "SDML",
    "Constraints",
    "Covariance",
    "ITML_Supervised",
    "LSML_Supervised",
    "MMC_Supervised",
    "RCA_Supervised",
    "SCML_Supervised",
    "SDML_Supervised",
    "constraints",
    "exceptions",
]
