"""Firstfault without its server. The code is added to source/ when the package is built."""
