"""Solvers on a working set, and the norm in which they step."""
