"""Draw the README's picture: `python docs/images/airports.py`."""

from pathlib import Path

from matplotlib import pyplot as plt

import palm_dist
from palm_dist import datasets

model = palm_dist.SylvesterGraphicalModel().fit(datasets.airport_hours())
figure, (left, right) = plt.subplots(
    1, 2, figsize=(12.5, 4.6), width_ratios=[1.8, 1], layout="constrained"
)
palm_dist.plot_network(model, positions=datasets.airports(), ax=left)
palm_dist.plot_factors(model, "airport", cluster=True, ax=right)
left.get_legend().remove()
right.set_aspect("auto")
left.set_title("The 50 strongest edges, from delays alone")
right.set_title("The airport factor")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=120, bbox_inches="tight")
