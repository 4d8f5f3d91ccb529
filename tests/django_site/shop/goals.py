"""Handlers declared on the app. Django imports this module for them."""

from clearway.assets import Asset
from clearway.django import app
from shop.models import Note

orders = Asset("orders")


@app.consumer(orders)
def note_order(goal, run):
    Note.objects.create(text=f"order {run.partition_key}", processed_goal_id=goal.id)
