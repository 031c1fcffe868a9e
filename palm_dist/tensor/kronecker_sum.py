"""`KroneckerSumGraphicalModel`."""

import numpy as np

from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.dense.kronecker_sum import KroneckerSumProblem, SinglePrecisionProblem
from palm_dist.tensor.estimator import TensorGraphicalModel

# A hundred times the error of Gram matrices in single precision.
COARSE_TOL = 1e-6


class KroneckerSumGraphicalModel(TensorGraphicalModel):
    """One sparse graph per mode of a tensor, whose precision matrix is Ω = Ψ_1 ⊕ … ⊕ Ψ_K.

    This is the model of TeraLasso (Greenewald, Zhou and Hero 2019) and of GmGM. With
    Y = (X − `mean_`) / `scale_`, its Gram matrices S_k, B_k = `scale_`² · Ψ_k and m_k = d / d_k,
    the fit minimises

        −log det(⊕B_k) + Σ_k tr(S_k B_k) + Σ_k m_k Σ_{i≠j} P(B_k[i,j]; α_k)

    The parameters are those of `SylvesterGraphicalModel`, but for `loss` and `solver`. See
    `TensorGraphicalModel` for the attributes.

    References
    ----------
    .. [1] Greenewald, K., Zhou, S. and Hero, A. (2019). Tensor graphical lasso (TeraLasso).
       Journal of the Royal Statistical Society B 81, 901–931.
    """

    _job, _power = "Kronecker-sum fit", KroneckerSumProblem.power

    def _problem(self) -> type[Problem]:
        # Where the penalty's slope can be zero, exact dependences must be told from rounding.
        is_penalised = self.penalty == "l1" and 0 not in np.ravel(np.array(self.alpha)).tolist()
        return (
            SinglePrecisionProblem
            if is_penalised and self.tol >= COARSE_TOL
            else KroneckerSumProblem
        )
