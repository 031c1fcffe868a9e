"""Square Root graphical models (Inouye, Ravikumar and Dhillon, 2016)."""
