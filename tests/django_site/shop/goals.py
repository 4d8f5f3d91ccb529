"""Handlers declared on the app. Django imports this module for them."""

from django.db import connection

from clearway.assets import Asset
from clearway.django import app
from shop.models import Note

orders = Asset("orders")


@app.consumer(orders)
def note_order(goal, run):
    Note.objects.create(text=f"order {run.partition_key}", processed_goal_id=goal.id)


@app.handler
def note_in_bulk(goal):
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with cursor.copy("COPY shop_note (text) FROM STDIN") as copy:
                copy.write_row(["a"])
        elif connection.vendor == "mysql":
            cursor.callproc("note")
        else:
            cursor.executemany("INSERT INTO shop_note (text) VALUES (%s)", [["a"]])
