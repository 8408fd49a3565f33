"""What users write: steps and their functions, compiled into a plan and registered by name."""
