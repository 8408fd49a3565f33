import os
import uuid

import pytest

from tests.shop.providers.helpers import WAREHOUSE
from tests.shop.providers.standins.easypost import EasyPost
from tests.shop.providers.standins.stripe import Stripe

# With these set, the contract also runs against the providers' test modes.
LIVE_STRIPE, LIVE_EASYPOST = os.environ.get("TEST_STRIPE_API_KEY"), os.environ.get("TEST_EASYPOST_API_KEY")


@pytest.fixture
def order():
    return str(uuid.uuid4())


@pytest.fixture
def stripe(settings):
    with Stripe() as standin:
        settings.PAYMENT_PROVIDER, settings.PAYMENT_STEP_TIMEOUT = "stripe", 120
        settings.STRIPE_API_BASE, settings.STRIPE_API_KEY = standin.url, standin.key
        settings.STRIPE_WEBHOOK_SECRET = standin.webhook_secret
        yield standin


@pytest.fixture
def easypost(settings):
    with EasyPost() as standin:
        settings.CARRIER, settings.SHIPPING_STEP_TIMEOUT, settings.SHIP_FROM = "easypost", 120, WAREHOUSE
        settings.EASYPOST_API_BASE, settings.EASYPOST_API_KEY = f"{standin.url}/v2", standin.key
        yield standin


@pytest.fixture(params=["sandbox", "stripe", *(["live"] if LIVE_STRIPE else [])])
def any_provider(request, settings):
    if request.param == "stripe":
        request.getfixturevalue("stripe")
    elif request.param == "live":
        assert LIVE_STRIPE.startswith(("sk_test_", "rk_test_")), "TEST_STRIPE_API_KEY must be a test-mode key."
        settings.PAYMENT_PROVIDER, settings.PAYMENT_STEP_TIMEOUT, settings.STRIPE_API_KEY = "stripe", 120, LIVE_STRIPE


@pytest.fixture(params=["sandbox", "easypost", *(["live"] if LIVE_EASYPOST else [])])
def any_carrier(request, settings):
    if request.param == "easypost":
        request.getfixturevalue("easypost")
    elif request.param == "live":
        assert LIVE_EASYPOST.startswith("EZTK"), "TEST_EASYPOST_API_KEY must be a test-mode key."
        settings.CARRIER, settings.SHIP_FROM, settings.EASYPOST_API_KEY = "easypost", WAREHOUSE, LIVE_EASYPOST
