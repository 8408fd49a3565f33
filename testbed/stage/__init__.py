"""A Django app whose sagas follow a script. `sagas` has the sagas, and `moves` has what a script may ask of a step."""
