"""The files of statistical packages: SPSS, Stata, SAS and R."""
