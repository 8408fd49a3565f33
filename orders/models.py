import hashlib
import secrets
import uuid
from collections import Counter

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models import Q
from django.urls import reverse


class Status(models.TextChoices):
    PROCESSING = "processing"
    CONFIRMED = "confirmed"
    CANCELLED = "cancelled"


class Reason(models.TextChoices):
    OUT_OF_STOCK = "out_of_stock"
    PAYMENT_FAILED = "payment_failed"
    SHIPPING_FAILED = "shipping_failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"


def new_secret() -> str:
    return secrets.token_hex(20)


def correlation(order: uuid.UUID | str) -> str:
    """The key of an order's sagas and the correlation of its events."""
    return f"order-{order}"


class OrderQuerySet(models.QuerySet["Order"]):
    def undecided(self) -> "OrderQuerySet":
        """Orders that could still go either way. Updating through this is what picks one way only."""
        return self.filter(status=Status.PROCESSING, reason="")

    def with_saga(self) -> "OrderQuerySet":
        """Load each order's saga, less its input, which repeats the basket."""
        return self.select_related("saga").defer("saga__context", "saga__input_json")


class Order(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="orders", db_index=False)
    idempotency_key = models.CharField(max_length=255)
    fingerprint = models.CharField(max_length=64, help_text="A hash of the request that the key was first used for.")
    tracking_token = models.CharField(max_length=40, unique=True, default=new_secret)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    lines = models.JSONField(help_text="SKU, name, quantity and price, as they were when the order was placed.")
    total = models.DecimalField(max_digits=12, decimal_places=2)
    currency = models.CharField(max_length=3)
    address = models.JSONField()
    email = models.EmailField(blank=True)

    status = models.CharField(max_length=10, choices=Status, default=Status.PROCESSING)
    reason = models.CharField(max_length=15, choices=Reason, blank=True)
    choreographed = models.BooleanField(default=False)
    saga = models.OneToOneField("sagas.SagaInstance", models.SET_NULL, null=True, blank=True, related_name="order")
    undone = models.JSONField(default=list, blank=True, help_text="The undo events heard so far, if choreographed.")

    objects = OrderQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at", "id"]
        indexes = [models.Index(fields=["customer", "-created_at"], name="order_by_customer")]
        constraints = [
            models.UniqueConstraint(fields=["customer", "idempotency_key"], name="order_key_is_used_once"),
            models.CheckConstraint(condition=Q(total__gte=0), name="order_total_is_not_negative"),
            models.CheckConstraint(
                condition=Q(status=Status.PROCESSING)
                | Q(status=Status.CONFIRMED, reason="")
                | Q(status=Status.CANCELLED, reason__in=Reason.values),
                name="order_reason_fits_status",
            ),
        ]

    def __str__(self) -> str:
        return f"Order {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("tracking", args=[self.tracking_token])

    @property
    def number(self) -> str:
        """The start of the id, short enough to read out."""
        return self.id.hex[:8].upper()

    @property
    def quantities(self) -> dict[str, int]:
        quantities: Counter[str] = Counter()
        for line in self.lines:
            quantities[line["sku"]] += line["quantity"]
        return dict(quantities)


def digest(secret: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class TokenManager(models.Manager["Token"]):
    def issue(self, user: User, secret: str = "") -> str:
        """Return a token for the user. Only its hash is kept."""
        secret = secret or new_secret()
        self.get_or_create(digest=digest(secret), user=user)
        return secret

    def owner(self, secret: str) -> User | None:
        return User.objects.filter(tokens__digest=digest(secret), is_active=True).first()


class Token(models.Model):
    digest = models.CharField(max_length=64, unique=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    created_at = models.DateTimeField(auto_now_add=True)

    objects = TokenManager()

    def __str__(self) -> str:
        return f"Token of {self.user}"
