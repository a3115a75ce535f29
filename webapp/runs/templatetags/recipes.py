"""Template filters that describe a run's recipe."""

from django import template

from webapp.runs.recipe_text import list_changed_settings

register = template.Library()
register.filter(list_changed_settings)
