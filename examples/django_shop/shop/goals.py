"""The shop's handlers. Clearway imports the `goals` module of every installed app."""

from datetime import datetime, timedelta

from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Count, Sum

from clearway import Context
from clearway.django import app
from shop.models import Invoice, Order

PAYMENT_WINDOW = timedelta(minutes=15)
SHOP = "shop@example.com"


@transaction.atomic
def start_order(order: Order) -> None:
    """The order and its goals commit together, or not at all."""
    payment = app.schedule(None)  # It has no handler: the webhook achieves it, or the time-out.
    order.payment_id = payment.id
    order.save()
    charged = charge.schedule(order.pk)
    invoice.using(precondition_goals=[charged, payment]).schedule(order.pk)


def end_payment(order: Order, outcome: str) -> str | None:
    """A goal is achieved only once, so the first outcome stands. Return that one."""
    return order.payment_id and app.achieve(order.payment_id, result=outcome).result


@app.handler(timeout=timedelta(seconds=30))
def charge(goal: Context, order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    # A handler may run twice, so a real provider would get this key with the request.
    print(f"Charging {order.cents} cents, with the idempotency key {goal.id}", flush=True)
    order.status = Order.Status.CHARGED
    order.save(update_fields=["status"])
    time_out.using(precondition_date=PAYMENT_WINDOW).schedule(order_id)


@app.handler
def time_out(goal: Context, order_id: int) -> None:
    end_payment(Order.objects.get(pk=order_id), "timed out")


@app.handler
def invoice(goal: Context, order_id: int) -> None:
    """These writes, and the email's goal, commit once: together with this goal."""
    order = Order.objects.get(pk=order_id)
    if order.payment.result == "paid":
        order.status = Order.Status.INVOICED
        email.schedule(Invoice.objects.create(order=order).pk)
    else:
        order.status = Order.Status.EXPIRED
    order.save(update_fields=["status"])


@app.handler
def email(goal: Context, invoice_id: int) -> None:
    order = Order.objects.get(invoice=invoice_id)
    send_mail(f"Invoice {invoice_id}", f"You paid {order.cents} cents.", SHOP, [order.email])


@app.periodic("0 2 * * *")
def report_sales(goal: Context, tick: datetime) -> None:
    day = Invoice.objects.filter(issued_at__gte=tick - timedelta(days=1), issued_at__lt=tick)
    sales = day.aggregate(invoices=Count("pk"), cents=Sum("order__cents", default=0))
    text = f"Invoices: {sales['invoices']}. Cents: {sales['cents']}."
    send_mail(f"Sales up to {tick:%Y-%m-%d %H:%M}", text, SHOP, [SHOP])
