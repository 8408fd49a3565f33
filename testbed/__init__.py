"""What the tests and the benchmarks both run against. It imports neither.

| Module | Is |
|---|---|
| `settings`, `celery` | Someone else's Django project, with the engine and no shop |
| `stage` | An app for that project, with sagas whose steps misbehave on request |
| `billing` | Another team's Celery service, for `Remote` steps |
| `scripts` | How a test tells their steps what to do |
| `world` | The outside world, in which those steps leave their effects |
| `cluster` | Real servers, workers and beat for the stage, in one of the `configurations` |
| `runs` | Starts one of the stage's sagas, and reads what it really did |
| `shop` | The shop, started as a user would start it |
"""
