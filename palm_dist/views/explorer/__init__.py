"""The explorer: one page that needs no network. Python gives the content, scripts the rest."""
