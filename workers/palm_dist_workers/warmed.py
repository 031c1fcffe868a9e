"""Imported by the process from which workers are forked, so that they all start warm."""

from palm_dist_workers.warm_up import warm_up

warm_up()
