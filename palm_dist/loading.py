"""Open a saved model of either kind."""

from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike
from palm_dist.io.store.model import read_model
from palm_dist.model.base import GraphicalModel


def load(path: PathLike) -> GraphicalModel:
    """Read a model that `save` wrote. Nothing in the store is run as code."""
    content = read_model(path)
    match content.attrs["model"]:
        case "SylvesterGraphicalModel":
            from palm_dist.tensor.sylvester.estimator import SylvesterGraphicalModel

            return SylvesterGraphicalModel._from_store(content)
        case "SquareRootGraphicalModel":
            from palm_dist.sqr.estimator import SquareRootGraphicalModel

            return SquareRootGraphicalModel._from_store(content)
    raise InputError(f"{path} holds an unknown kind of model, {content.attrs['model']!r}.")
