"""All the recipes, by name."""

from bench.images.library_recipes import LIBRARY_RECIPES
from bench.images.recipes import PILLOW_RECIPES

RECIPES = PILLOW_RECIPES | LIBRARY_RECIPES
