"""The first page to open: what needs a person, what is late, and whether the machinery runs."""

from django.http import HttpRequest, HttpResponse

from sagas import health
from sagas.admin.base import Pages
from sagas.console import figures, listing
from sagas.models import INPUT_COLUMNS

ROWS = 15


class OverviewAdmin(Pages):
    def index(self, request: HttpRequest) -> HttpResponse:
        now, hours = health.check(), figures.outcomes()
        stuck, (failures, sampled) = figures.needing_a_person(), figures.recent_failures()
        peak = max(completed + compensated for _, completed, compensated in hours)

        def height(count: int) -> int:  # in the chart's thousandths; one saga among millions still shows
            return count and max(count * 980 // peak, 15)

        return self.render(
            request,
            "overview",
            "Overview",
            health=now,
            faults=now.faults(),
            open=sum(now.states.values()),
            stuck=stuck[:ROWS],
            more_stuck=now.failed - sum(group.count for group in stuck[:ROWS]),
            overdue=listing.overdue().count(),
            most_overdue=listing.overdue().defer(*INPUT_COLUMNS).order_by("updated_at")[:5],
            failures=failures[:ROWS],
            more_failures=len(failures[ROWS:]),
            sample=sampled and figures.SAMPLE,
            hours=[(*hour, height(hour[1]), height(hour[2])) for hour in hours],
            completed=sum(hour[1] for hour in hours),
            compensated=sum(hour[2] for hour in hours),
            peak=peak,
            OPEN=listing.OPEN,
            OVERDUE=listing.OVERDUE,
        )
