"""Errors that the user can mend. The command line prints these without a traceback."""


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the place."""


class ResourceError(RuntimeError):
    """The machine or the cluster cannot do the job: too little memory, or an unusable worker."""


class SearchWarning(UserWarning):
    """A search for α ended at an empty graph, or at the end of its path."""
