"""Colours that readers with any common colour blindness can tell apart."""

POSITIVE, NEGATIVE = "#b2182b", "#2166ac"
# From negative to positive. Zero is the white of the page.
SIGNED = ("#053061", NEGATIVE, "#7db4d6", "#ffffff", "#ef9470", POSITIVE, "#67001f")
# Okabe and Ito's palette.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
INK, FAINT = "#30343b", "#c4c8ce"
# For nodes: Paul Tol's muted palette for groups, and steps of viridis for amounts.
GROUPS = ("#332288", "#44aa99", "#ddcc77", "#cc6677", "#88ccee", "#117733", "#aa4499", "#999933")
RISING = ("#440154", "#3b528b", "#21918c", "#5ec962", "#dde318")
OTHER = "#7d828a"
