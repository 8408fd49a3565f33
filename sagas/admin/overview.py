"""The first page to open: what needs a person, what is late, and whether the machinery runs."""

from django.http import HttpRequest, HttpResponse

from sagas import health
from sagas.admin.base import ReadOnlyAdmin
from sagas.console import listing, statistics
from sagas.models import INPUT_COLUMNS

ROWS = 15


class OverviewAdmin(ReadOnlyAdmin):
    def index(self, request: HttpRequest) -> HttpResponse:
        checked, hours = health.check(), statistics.outcomes()
        stuck, (failures, sampled) = statistics.needing_a_person(), statistics.recent_failures()
        peak = max(completed + compensated for _, completed, compensated in hours)

        def height(count: int) -> int:  # in the chart's thousandths; one saga among millions still shows
            return count and max(count * 980 // peak, 15)

        return self.render(
            request,
            "overview",
            "Overview",
            health=checked,
            faults=checked.faults(),
            open=sum(checked.states.values()),
            stuck=stuck[:ROWS],
            more_stuck=checked.failed - sum(group.count for group in stuck[:ROWS]),
            overdue=listing.overdue().count(),
            most_overdue=listing.overdue().defer(*INPUT_COLUMNS).order_by("updated_at")[:5],
            failures=failures[:ROWS],
            more_failures=len(failures[ROWS:]),
            sample=sampled and statistics.SAMPLE,
            hours=[(*hour, height(hour[1]), height(hour[2])) for hour in hours],
            completed=sum(hour[1] for hour in hours),
            compensated=sum(hour[2] for hour in hours),
            peak=peak,
            OPEN=listing.OPEN,
            OVERDUE=listing.OVERDUE,
        )
