from nearwise._learners.lmnn import LMNN
from nearwise._learners.nca import NCA
from nearwise import kernels, reference
