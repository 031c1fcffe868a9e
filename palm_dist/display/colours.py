"""Colours that readers with any common colour blindness can tell apart."""

POSITIVE, NEGATIVE = "#b2182b", "#2166ac"
# From negative to positive. Zero is the white of the page.
SIGNED = ("#053061", NEGATIVE, "#7db4d6", "#ffffff", "#ef9470", POSITIVE, "#67001f")
# Okabe and Ito's palette.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
INK, FAINT = "#30343b", "#c4c8ce"
