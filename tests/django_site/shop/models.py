from django.db import connections, models

from clearway.django.models import Goal, GoalRelatedMixin

CONSTRAINED = all(connection.vendor != "mysql" for connection in connections.all())


class Note(GoalRelatedMixin):
    text = models.CharField(max_length=100, unique=True)


class Sort(models.Model):
    goal = models.OneToOneField(Goal, models.SET_NULL, null=True, db_constraint=CONSTRAINED)
    numbers = models.JSONField()
    result = models.JSONField(null=True)


class Receipt(models.Model):
    goal = models.ForeignKey(Goal, models.PROTECT, db_constraint=CONSTRAINED)
