"""The HTTP API. Each view parses its input and calls one function."""

from collections.abc import Sequence
from typing import Annotated, Any
from uuid import UUID

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from ninja import Body, HeaderEx, NinjaAPI, P, QueryEx, Status
from ninja.errors import AuthorizationError, HttpError
from ninja.security import HttpBearer
from pydantic import Field

from inventory import public as inventory
from orders import models, ordering, problems, progress
from orders.models import Order, Token
from orders.schemas import MAX_PRODUCTS, Key, OrderIn, OrderOut, Page, Problem, ProductIn, ProductOut
from payments import public as payments
from shipping import public as shipping


class Request(HttpRequest):
    auth: User


class Customer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        return Token.objects.owner(token.strip())


class Staff(Customer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        user = super().authenticate(request, token)
        if user and not user.is_staff:
            raise AuthorizationError(message="This needs a staff token: `manage.py token USER --staff`.")
        return user


api = NinjaAPI(title="Saga shop", auth=Customer(), description="Money is a decimal string. Errors follow RFC 9457.")
problems.install(api)

MAX_OFFSET = 10**9


@api.put("/products", auth=Staff(), response={200: dict[str, int], (400, 401, 403, 413, 422): Problem})
def put_products(
    request: Request, products: Body[Annotated[list[ProductIn], Field(max_length=MAX_PRODUCTS, fail_fast=True)]]
) -> dict[str, int]:
    """Create or replace these products, all or none. Other products are left alone."""
    given: dict[str, inventory.Item] = {}
    for index, product in enumerate(products):
        if product.sku in given:
            raise problems.Invalid([(f"[{index}].sku", f"{product.sku!r} is listed twice")])
        given[product.sku] = inventory.Item(
            sku=product.sku, name=product.name, price=product.price, available=product.available
        )
    inventory.save_items(given.values())
    return {"count": len(given)}


@api.get("/products", response={200: Page[ProductOut], (401, 422): Problem})
def list_products(
    request: Request, limit: QueryEx[int, P(ge=1, le=1000)] = 100, offset: QueryEx[int, P(ge=0, le=MAX_OFFSET)] = 0
) -> dict[str, Any]:
    count, items = inventory.catalogue(offset, limit)
    return {"count": count, "items": items}


@api.post("/orders", response={202: OrderOut, (400, 401, 413, 422): Problem})
def place_order(
    request: Request,
    response: HttpResponse,
    body: OrderIn,
    key: HeaderEx[Key, P(alias="Idempotency-Key")],
) -> Status[dict[str, Any]]:
    """Start a checkout. The same key and body return the same order, so it is safe to send again."""
    order, is_new = ordering.place_or_find(request.auth, key, body)
    response["Location"] = f"/api/orders/{order.pk}"
    return Status(202, describe(request, [order], just_placed=is_new)[0])


@api.get("/orders", response={200: Page[OrderOut], (401, 422): Problem})
def list_orders(
    request: Request, limit: QueryEx[int, P(ge=1, le=100)] = 20, offset: QueryEx[int, P(ge=0, le=MAX_OFFSET)] = 0
) -> dict[str, Any]:
    """The caller's own orders, newest first."""
    orders = request.auth.orders.with_saga()
    return {"count": orders.count(), "items": describe(request, list(orders[offset : offset + limit]))}


@api.get("/orders/{id}", response={200: OrderOut, (401, 404): Problem})
def get_order(request: Request, id: UUID) -> dict[str, Any]:
    return describe(request, [own_order(request, id)])[0]


@api.post("/orders/{id}/cancel", response={202: OrderOut, (401, 404, 409): Problem})
def cancel_order(request: Request, id: UUID) -> Status[dict[str, Any]]:
    """202 means that the order will never be confirmed. It is `cancelled` once everything is undone."""
    if not ordering.cancel(own_order(request, id)):
        raise HttpError(409, "It is too late to cancel this order.")
    return Status(202, get_order(request, id))


def own_order(request: Request, id: UUID) -> Order:
    if order := request.auth.orders.with_saga().filter(pk=id).first():
        return order
    raise HttpError(404, "You have no order with this id.")


def describe(request: Request, orders: Sequence[Order], *, just_placed: bool = False) -> list[dict[str, Any]]:
    numbers = shipping.tracking_numbers([str(order.pk) for order in orders if order.status == models.Status.CONFIRMED])
    return [
        {
            "id": order.pk,
            "status": order.status,
            "reason": order.reason if order.status == models.Status.CANCELLED else None,
            "total": order.total,
            "currency": order.currency,
            "created_at": order.created_at,
            "tracking_url": request.build_absolute_uri(settings.SITE_URL + order.get_absolute_url()),
            "tracking_number": numbers.get(str(order.pk)),
            "next_action": payments.next_action(str(order.pk)) if saga.state == "INVENTORY_RESERVED" else None,
            "saga": saga,
            "items": order.lines,
            "address": order.address,
        }
        for order, saga in zip(orders, (progress.saga(order, just_placed) for order in orders), strict=True)
    ]
