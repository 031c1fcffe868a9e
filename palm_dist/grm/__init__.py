"""Generalized root models: dependencies among three or four columns, on the SQR machinery."""
