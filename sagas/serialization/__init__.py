"""Users' values as JSON, and back.

values        any value as plain JSON, within the limits
text          names, notes and errors as bounded text
fingerprint   whether two requests are the same
inputs        a saga's input. For a typed one it uses the four below.
instances     validates the dataclass instances in what `start` was given
codec         writes the validated value with its types, and reads it back without validating it again
annotations   tells the codec which classes a type annotation allows
records       takes models and dataclasses apart, and puts them together
"""
