from django.db import models

from clearway.django.models import Goal


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        CHARGED = "charged"
        INVOICED = "invoiced"
        EXPIRED = "expired"

    email = models.EmailField()
    cents = models.PositiveIntegerField()
    status = models.CharField(max_length=10, choices=Status, default=Status.PLACED)
    # Retention clears this a week after the goal is achieved.
    payment = models.OneToOneField(Goal, models.SET_NULL, null=True, db_constraint=False)


class Invoice(models.Model):
    order = models.OneToOneField(Order, models.PROTECT)
    issued_at = models.DateTimeField(auto_now_add=True)
