"""What the API accepts and returns, and its limits."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Generic, TypeVar
from uuid import UUID

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, WithJsonSchema

from inventory.public import MAX_SKU_BYTES, check_sku
from orders.models import Reason, Status

# This many lines, of the longest SKUs, still fit the engine's 1 MB for an input.
MAX_LINES = 4_000
MAX_QUANTITY = 1_000_000
MAX_PRODUCTS = 10_000
MAX_STOCK = 10**12
MAX_TOTAL = Decimal("9999999999.99")

T = TypeVar("T")


def printable(text: str) -> str:
    if found := re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError(f"Must not contain the control character U+{ord(found[0]):04X}")
    return text


def blank_is_omitted(text: object) -> object:
    return None if isinstance(text, str) and not text.strip() else text


def price(text: object) -> Decimal:
    if not (isinstance(text, str) and re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,2}0{0,10})?", text.strip())):
        raise ValueError(f'Must be a string such as "12.50", from 0 to {MAX_TOTAL}, with at most two decimal places')
    return Decimal(text).quantize(MAX_TOTAL)


def country(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{2}", text):
        raise ValueError('Must be a two-letter country code, such as "GB"')
    return text.upper().replace("UK", "GB")


def email_address(text: str) -> str:
    try:
        validate_email(text)
    except ValidationError:
        raise ValueError("Must be an email address") from None
    return text


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(printable)]
OptionalText = Annotated[Text | None, BeforeValidator(blank_is_omitted)]
OptionalEmail = Annotated[Annotated[Text, AfterValidator(email_address)] | None, BeforeValidator(blank_is_omitted)]
Key = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255), AfterValidator(printable)]
Sku = Annotated[str, StringConstraints(max_length=MAX_SKU_BYTES), AfterValidator(check_sku)]
Money = Annotated[Decimal, WithJsonSchema({"type": "string", "examples": ["12.50"]})]


class Input(BaseModel):
    # An unknown field is usually a misspelt one, and ignoring it would lose part of an address.
    model_config = ConfigDict(extra="forbid", strict=True)


class ProductIn(Input):
    sku: Sku
    name: Text
    price: Annotated[Money, BeforeValidator(price)]
    available: int = Field(ge=0, le=MAX_STOCK)


class LineIn(Input):
    sku: Sku
    quantity: int = Field(ge=1, le=MAX_QUANTITY)


class Address(Input):
    name: Text
    line1: Text
    line2: OptionalText = None
    city: Text
    state: OptionalText = None
    postal_code: Text
    country: Annotated[Text, AfterValidator(country)]
    phone: OptionalText = None

    def filled(self) -> dict[str, str]:
        return {name: value for name, value in self if value}


class OrderIn(Input):
    items: list[LineIn] = Field(min_length=1, max_length=MAX_LINES, fail_fast=True)
    payment_method: Text
    address: Address
    email: OptionalEmail = Field(None, description="By default, the user's.")


class Page(BaseModel, Generic[T]):
    count: int
    items: list[T]


class ProductOut(BaseModel):
    sku: str
    name: str
    price: Money
    available: int


class LineOut(BaseModel):
    sku: str
    name: str
    price: Money
    quantity: int


class StepOut(BaseModel):
    name: str
    state: str


class SagaOut(BaseModel):
    id: str | None = Field(description="Null once retention has deleted the saga.")
    state: str
    steps: list[StepOut]


class OrderOut(BaseModel):
    id: UUID
    status: Status
    reason: Reason | None
    total: Money
    currency: str
    created_at: datetime
    tracking_url: str = Field(description="The customer's page. It needs no token.")
    tracking_number: str | None
    next_action: dict[str, str] | None = Field(description="What the client must do for the payment to go on.")
    saga: SagaOut
    items: list[LineOut]
    address: dict[str, str]


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
