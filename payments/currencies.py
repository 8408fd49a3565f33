"""Amounts as Stripe counts them: whole numbers of a currency's smallest unit."""

from decimal import Decimal

from payments.provider import AmountRefused

# fmt: off
ZERO_DECIMAL = {"BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"}
THREE_DECIMAL = {"BHD", "JOD", "KWD", "OMR", "TND"}

# For an account that is paid out in the same currency. For any other, Stripe converts and decides for itself.
MINIMUMS = {
    "AED": "2.00", "AUD": "0.50", "BRL": "0.50", "CAD": "0.50", "CHF": "0.50", "CZK": "15.00", "DKK": "2.50",
    "EUR": "0.50", "GBP": "0.30", "HKD": "4.00", "HUF": "175.00", "INR": "0.50", "JPY": "50", "MXN": "10.00",
    "MYR": "2.00", "NOK": "3.00", "NZD": "0.50", "PLN": "2.00", "RON": "2.00", "SEK": "3.00", "SGD": "0.50",
    "THB": "10.00", "USD": "0.50",
}
# fmt: on


def to_units(amount: Decimal, currency: str) -> int:
    """Return the number to send, or raise `AmountRefused`. Nothing is ever rounded."""
    if currency == "UGX":
        raise AmountRefused("UGX cannot be charged: Stripe documents two scales for it, a hundredfold apart.")
    units = amount.scaleb(_decimals(currency))
    # ISK is sent with two decimals, which must both be zero.
    if units % (100 if currency == "ISK" else 1):
        raise AmountRefused(f"{amount} {currency} cannot be charged: the currency has no unit that small.")
    if amount < Decimal(MINIMUMS.get(currency, 0)):
        raise AmountRefused(f"The total of {amount} {currency} is below the minimum of {MINIMUMS[currency]}.")
    return int(units)


def from_units(units: int, currency: str) -> Decimal:
    return Decimal(units).scaleb(-_decimals(currency.upper()))


def _decimals(currency: str) -> int:
    return 0 if currency in ZERO_DECIMAL else 3 if currency in THREE_DECIMAL else 2
