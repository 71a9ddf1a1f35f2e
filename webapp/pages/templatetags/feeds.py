"""A feed's kind and its advice, for any page that shows a feed."""

from django import template

from ingest.feeds import advice

register = template.Library()
register.filter(advice.kind_of)
register.filter(advice.advice_for)
