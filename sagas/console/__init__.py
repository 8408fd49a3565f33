"""What an operator can see and do. The admin and the command line are two faces of it."""
