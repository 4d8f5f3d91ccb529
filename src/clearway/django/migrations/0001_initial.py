"""Clearway's tables, from its own SQL. The models are unmanaged, and only describe them."""

from functools import partial

from django.db import migrations, models

from clearway.django import fields
from clearway.django.schema import migrate_to

STATES = [
    (state, state.replace("_", " ").title())
    for state in (
        "blocked",
        "waiting_for_date",
        "waiting_for_preconditions",
        "waiting_for_worker",
        "running",
        "achieved",
        "given_up",
        "not_going_to_happen_soon",
        "it_is_a_killer_task",
        "cancelled",
    )
]


class Migration(migrations.Migration):
    initial = True

    atomic = False  # SQLite cannot switch to WAL in a transaction, and MySQL's DDL commits.

    operations = [
        migrations.RunPython(partial(migrate_to, 1)),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", fields.IdField(editable=False, primary_key=True, serialize=False)),
                ("asset", fields.NameField(max_length=250)),
                ("partition_key", fields.NameField(max_length=250, null=True)),
                ("partition_date", fields.MomentField(null=True)),
                ("extra", fields.JsonField(default=dict, null=True)),
                ("created_at", fields.MomentField()),
            ],
            options={
                "db_table": "clearway_events",
                "ordering": ("-id",),
                "managed": False,
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Goal",
            fields=[
                ("id", fields.IdField(editable=False, primary_key=True, serialize=False)),
                ("handler", fields.NameField(max_length=250, null=True)),
                ("queue", fields.NameField(max_length=250)),
                ("state", models.CharField(choices=STATES, max_length=32)),
                ("args", fields.JsonField(default=list, null=True)),
                ("kwargs", fields.JsonField(default=dict, null=True)),
                ("deadline", fields.MomentField()),
                ("precondition_date", fields.MomentField(null=True)),
                ("any_mode", models.BooleanField(default=False)),
                ("proceeds", models.BooleanField(default=False)),
                ("attempts", models.IntegerField(default=0)),
                ("result", fields.JsonField(null=True)),
                ("error", models.TextField(null=True)),
                ("created_at", fields.MomentField()),
                ("finished_at", fields.MomentField(null=True)),
            ],
            options={
                "db_table": "clearway_goals",
                "ordering": ("-id",),
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="GoalDependency",
            fields=[
                ("id", fields.IdField(editable=False, primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "clearway_dependencies",
                "managed": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="GoalProgress",
            fields=[
                ("id", fields.IdField(editable=False, primary_key=True, serialize=False)),
                ("number", models.IntegerField()),
                ("outcome", models.CharField(max_length=32)),
                ("success", models.BooleanField()),
                ("worker", fields.NameField(max_length=250)),
                ("created_at", fields.MomentField(db_column="started_at")),
                ("time_taken", fields.SpanField(db_column="duration")),
                ("message", models.TextField()),
                ("traceback", models.TextField(null=True)),
            ],
            options={
                "db_table": "clearway_progress",
                "ordering": ("-number",),
                "managed": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", fields.IdField(editable=False, primary_key=True, serialize=False)),
                ("consumer", fields.NameField(max_length=250)),
                ("partition_key", fields.NameField(max_length=250, null=True)),
                ("partition_date", fields.MomentField(null=True)),
                ("missing", fields.JsonField()),
                ("fired_at", fields.MomentField()),
            ],
            options={
                "db_table": "clearway_runs",
                "ordering": ("-id",),
                "managed": False,
                "default_permissions": ("view",),
            },
        ),
    ]
