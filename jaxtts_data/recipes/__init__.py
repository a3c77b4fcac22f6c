"""The recipes, and the pieces to write your own with."""

from jaxtts_data.recipes.spec import Axis, Recipe, Row, Rule, Spec
from jaxtts_data.recipes.xtts import XTTS
from jaxtts_data.transforms.pad import Field

__all__ = ["XTTS", "Axis", "Field", "Recipe", "Row", "Rule", "Spec"]
