import django.db.models.deletion
from django.db import migrations, models

from shop.models import CONSTRAINED


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("clearway", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Note",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.CharField(max_length=100, unique=True)),
                (
                    "processed_goal",
                    models.OneToOneField(
                        blank=True,
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        to="clearway.goal",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "goal",
                    models.ForeignKey(
                        db_constraint=CONSTRAINED,
                        on_delete=django.db.models.deletion.PROTECT,
                        to="clearway.goal",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Sort",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("numbers", models.JSONField()),
                ("result", models.JSONField(null=True)),
                (
                    "goal",
                    models.OneToOneField(
                        db_constraint=CONSTRAINED,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        to="clearway.goal",
                    ),
                ),
            ],
        ),
    ]
