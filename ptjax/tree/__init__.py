"""Pólya trees (Lavine 1994, section 1) and the random distributions that they generate."""

from ptjax.tree.measure import RandomMeasure
from ptjax.tree.polya_tree import PolyaTree
from ptjax.tree.schedules import DirichletProcess, Geometric, Power, Schedule

__all__ = ["DirichletProcess", "Geometric", "PolyaTree", "Power", "RandomMeasure", "Schedule"]
